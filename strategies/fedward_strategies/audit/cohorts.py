"""Check 3: cohort sizes, one cohort for each attempt, no key used twice, no step revealed twice."""

from collections.abc import Iterable, Iterator

from fedward_core.protocol.messages import (
    Abandoned,
    Compute,
    Context,
    Mask,
    Ready,
    Refusal,
    Reveal,
    Seed,
    Step,
    Summed,
    Upload,
)
from fedward_strategies.audit.results import COORDINATOR, Check
from fedward_strategies.audit.transcript import Transcript
from fedward_strategies.secure_sum.cohort import (
    Cohort,
    absent_from,
    check_uploads,
    cohort_of,
    quorum_for,
)


def check_cohorts(studies: Iterable[Transcript]) -> None:
    first_uses: dict[str, tuple[str, Context]] = {}
    for study in studies:
        for step in study.steps:
            for fault in (
                *_attempt_faults(study, step),
                *_cohort_faults(study, step),
                *_absence_faults(study, step),
            ):
                study.fail(Check.COHORTS, COORDINATOR, fault, step)
            for site, fault in _site_faults(study, step, first_uses):
                study.fail(Check.COHORTS, site, fault, step)


def _attempt_faults(study: Transcript, step: Step) -> Iterator[str]:
    """The coordinator runs one attempt at a time, and none once it has chosen to reveal."""
    live, revealed = None, False
    for message in study.messages(step):
        body = message.body
        if isinstance(body, Compute | Mask | Reveal | Summed):
            context = body.context
            if live and context != live:
                if revealed:
                    yield "It asked for a second sum after choosing to reveal the first."
                elif context.attempt <= live.attempt:
                    yield f"It ran attempt {context.attempt} alongside attempt {live.attempt}."
            live = context
            revealed |= isinstance(body, Reveal)


def _cohort_faults(study: Transcript, step: Step) -> Iterator[str]:
    cohorts: dict[Context, Cohort] = {}
    for mask in study.bodies(Mask, step):
        study.log.examined(Check.COHORTS)
        try:
            cohort = cohort_of(study.charter, mask.context, mask.answers)
        except Refusal as refusal:
            yield f"It sent out an unlawful cohort. {refusal.detail}"
            continue
        if cohorts.setdefault(mask.context, cohort) != cohort:
            yield f"It gave attempt {mask.context.attempt} two different cohorts."
    reveals = study.bodies(Reveal, step)
    for reveal in reveals:
        if reveal.context not in cohorts:
            yield "It asked for the seeds of an attempt that had no lawful cohort."
            continue
        try:
            check_uploads(study.charter, cohorts[reveal.context], reveal.uploads)
        except Refusal as refusal:
            yield f"It asked for the seeds without every upload. {refusal.detail}"
    sums = study.bodies(Summed, step)
    if len(sums) > 1:
        yield "It recorded more than one sum."
    for summed in sums:
        if not any(reveal.context == summed.context for reveal in reveals):
            yield "It recorded a sum that it never asked the sites to reveal."
        elif summed.context in cohorts:
            members = sorted(cohorts[summed.context].keys)
            if list(summed.sites) != members:
                yield (
                    f"It recorded a sum over {', '.join(summed.sites)}, and the revealed cohort "
                    f"is {', '.join(members)}."
                )


def _absence_faults(study: Transcript, step: Step) -> Iterator[str]:
    charter, sums = study.charter, study.bodies(Summed, step)
    absent = {m.context: absent_from(charter, m.answers) for m in study.bodies(Mask, step)}
    for summed in sums:
        if absent.get(summed.context, summed.absent) != summed.absent:
            yield "It recorded other sites as absent than those that the cohort lacks."
    for abandoned in study.bodies(Abandoned, step):
        if quorum_for(charter, step) >= len(charter.sites):
            yield "It abandoned a step that waits for every site."
        if sums:
            yield "It recorded the step both as abandoned and as summed."
        cohorts = [r.uploads for r in study.bodies(Reveal, step) if r.context == abandoned.context]
        if not cohorts:
            yield "It abandoned an attempt that it never asked the sites to reveal."
        elif not abandoned.missing or not cohorts[0].keys() >= set(abandoned.missing):
            yield "It abandoned a step without naming a site of its cohort as missing."


def _site_faults(
    study: Transcript, step: Step, first_uses: dict[str, tuple[str, Context]]
) -> Iterator[tuple[str, str]]:
    for site, ready in study.signed(Ready, step):
        if first_uses.setdefault(ready.key, (site, ready.context)) != (site, ready.context):
            yield site, "It offered a masking key that had been used before."
    uploads: dict[tuple[str, Context], Upload] = {}
    for site, upload in study.signed(Upload, step):
        if uploads.setdefault((site, upload.context), upload) != upload:
            yield site, "It masked its vector twice in one attempt."
    seeds: dict[str, Seed] = {}
    for site, seed in study.signed(Seed, step):
        if seeds.setdefault(site, seed) != seed:
            yield site, "It revealed its seed for two different cohorts."
