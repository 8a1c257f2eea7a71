"""Check 2: every contributor approved this study and was on its roster."""

from fedward_core.protocol.identity import fingerprint
from fedward_core.protocol.messages import Approved, Compute, Declined, Joined, Ready, Seed, Upload
from fedward_strategies.audit.record import PartyRecord
from fedward_strategies.audit.results import COORDINATOR, Check
from fedward_strategies.audit.transcript import Transcript
from fedward_strategies.secure_sum.cohort import agrees_to_exposure


def check_consent(record: PartyRecord) -> None:
    for message in record.unopened:
        if not isinstance(message.body, Approved):
            detail = f"It signed '{message.body.kind}' for a study that was never opened."
            record.fail(Check.CONSENT, message.entry.author, detail, message)
    for study in record.studies.values():
        _check_roster(study)
        _check_approvals(record, study)
        _check_omitted(study)


def _check_roster(study: Transcript) -> None:
    if len(study.parties) <= len(study.charter.sites):
        study.fail(Check.CONSENT, COORDINATOR, "The charter gives one key to two parties.")
    for message in study.strays:
        author = message.entry.author
        party = study.parties.get(author, f"the key {fingerprint(author)}")
        detail = f"It signed '{message.body.kind}', which the roster gives it no right to."
        study.fail(Check.CONSENT, party, detail)


def _check_omitted(study: Transcript) -> None:
    """A study may not begin before each site that its members say it exposes has agreed."""
    for step in study.steps[:1]:
        for sent in study.bodies(Compute, step):
            shown = (m.body for m in sent.joined.values() if isinstance(m.body, Joined))
            for site, key in {each for j in shown for each in j.omitted.items()}:
                if not agrees_to_exposure(sent.joined, site, key, study.charter):
                    detail = f"It began a repeat that exposes {site}, which had not agreed."
                    study.fail(Check.CONSENT, COORDINATOR, detail, step)


def _check_approvals(record: PartyRecord, study: Transcript) -> None:
    """A site's own ledger has its approval; the coordinator's has each site's Joined.

    Of its peers, a site sees only messages that they signed over this charter's hash.
    """
    proof = Joined if record.is_coordinators else Approved
    approved_at: dict[str, int] = {}
    for message in study.messages():
        if isinstance(message.body, proof):
            approved_at.setdefault(message.entry.author, message.entry.number)
    contributors = set()
    for step in study.steps:
        for message in study.messages(step):
            author, number = message.entry.author, message.entry.number
            if isinstance(message.body, Ready | Declined | Upload | Seed):
                is_new = author not in contributors
                contributors.add(author)
                must_show = record.is_coordinators or author == record.keeper
                if is_new and must_show and approved_at.get(author, number) >= number:
                    detail = "It took part, and the record has no earlier approval from it."
                    study.fail(Check.CONSENT, study.parties[author], detail, step)
    study.log.examined(Check.CONSENT, len(contributors))
