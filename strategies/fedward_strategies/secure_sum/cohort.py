"""Who is in a sum, established from signatures and never from the coordinator's word."""

from collections.abc import Mapping

from fedward_core.protocol.messages import (
    Code,
    Context,
    Declined,
    Joined,
    Message,
    Ready,
    Refusal,
    Step,
    Upload,
)
from fedward_core.records import Hex32, Record
from fedward_core.study.charter import Charter


class Cohort(Record):
    """The sites that contribute to one attempt at a sum. Its hash binds their masks."""

    context: Context
    keys: dict[str, Hex32]
    """Each contributing site's key for this attempt."""


def quorum_for(charter: Charter, step: Step) -> int:
    """The plan's first stage counts the whole roster, and every later share rests on that.

    Under protocol 1, the first round of averaged heads set the standardisation for good.
    """
    study = charter.study
    is_averaged_head = charter.protocol == 1 and study.is_frozen and not study.epsilon
    standardises = is_averaged_head and step == Step(stage="train", round=1)
    needs_all = step.stage == charter.plan[0][0] or standardises
    return len(charter.sites) if needs_all else charter.quorum


def absent_from(charter: Charter, answers: Mapping[str, Message]) -> tuple[str, ...]:
    return tuple(sorted(charter.sites.keys() - answers.keys()))


def cohort_of(charter: Charter, context: Context, answers: Mapping[str, Message]) -> Cohort:
    """The cohort that the sites' Ready and Declined messages make, if it is a lawful one."""
    keys = {}
    for site, message in answers.items():
        _require_author(charter, site, message)
        body = message.body
        # Peers that were fed another input could be made to add nothing.
        if not isinstance(body, Ready | Declined) or body.context != context:
            raise Refusal(Code.BAD_COHORT, f"The answer of {site} is for another request.")
        if isinstance(body, Ready):
            keys[site] = body.key
    if len(set(keys.values())) < len(keys):
        raise Refusal(Code.BAD_COHORT, "Two sites gave the same key.")
    if len(answers) < (quorum := quorum_for(charter, context.step)):
        raise Refusal(
            Code.COHORT_TOO_SMALL,
            f"Too few sites answered: have {len(answers)}, need {quorum}.",
        )
    if len(keys) < charter.min_cohort:
        raise Refusal(
            Code.COHORT_TOO_SMALL,
            f"Too few sites contribute: have {len(keys)}, need {charter.min_cohort}.",
        )
    return Cohort(context=context, keys=keys)


def check_uploads(charter: Charter, cohort: Cohort, uploads: Mapping[str, Message]) -> None:
    """A seed is safe to reveal only once every site of its cohort has masked for that cohort."""
    if uploads.keys() != cohort.keys.keys():
        raise Refusal(Code.UPLOADS_MISSING, "The uploads are not those of the whole cohort.")
    expected = (cohort.context, cohort.digest())
    for site, message in uploads.items():
        _require_author(charter, site, message)
        body = message.body
        if not isinstance(body, Upload) or (body.context, body.cohort) != expected:
            raise Refusal(Code.UPLOADS_MISSING, f"The upload of {site} is for another cohort.")


def _require_author(charter: Charter, site: str, message: Message) -> None:
    if site not in charter.sites:
        raise Refusal(Code.BAD_COHORT, f"{site} is not on the study's roster.")
    if not message.is_from(charter.sites[site]):
        raise Refusal(Code.BAD_COHORT, f"A message said to be from {site} lacks its signature.")


def consent_in(joined: Mapping[str, Message], site: str, key: str, charter: str) -> Joined | None:
    """The site's consent to the study with this hash, if `joined` holds it under its signature."""
    message = joined.get(site)
    if message and isinstance(message.body, Joined) and message.body.charter == charter:
        return message.body if message.is_from(key) else None
    return None


def agrees_to_exposure(
    joined: Mapping[str, Message], site: str, key: str, charter: Charter
) -> bool:
    """For a site that another names in `omitted`. One outside the roster is asked nothing else."""
    consent = consent_in(joined, site, key, charter.digest())
    return bool(consent and (consent.accepts_exposure or site not in charter.sites))
