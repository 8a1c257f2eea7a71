"""What a record says happened, in the terms that an auditor's reader asks about."""

from collections import defaultdict
from dataclasses import dataclass

from fedward_core.protocol.identity import fingerprint
from fedward_core.protocol.messages import (
    Abandoned,
    Approved,
    Close,
    Closed,
    Compute,
    Declined,
    DriftVerdict,
    Joined,
    Mask,
    Message,
    Open,
    Pruned,
    Ready,
    Refused,
    Reveal,
    Seed,
    SiteBody,
    Step,
    Summed,
)
from fedward_strategies.audit.record import PartyRecord
from fedward_strategies.audit.results import COORDINATOR
from fedward_strategies.audit.transcript import Transcript, label_of, step_of
from fedward_strategies.secure_sum.averaging import coarsest_segments

Refusals = dict[str, list[str]]
"""By the hash of the refused message."""

_EVENTS = {
    Approved: "approved the study",
    Open: "opened the study",
    Joined: "confirmed its approval and joined",
    Summed: "recorded its latest sum",
    Close: "signed the release",
    Closed: "countersigned the release",
    Pruned: "pruned the uploads and seeds",
}


@dataclass(frozen=True)
class StepRow:
    """What became of one step, as a row of the audit's report."""

    stage: str
    round: int
    outcome: str
    sites: dict[str, str]
    """What each site on the roster did."""
    cohort: int
    """Zero if nothing was revealed."""
    void_attempts: int
    refusals: list[str]
    """Who refused a message of this step, and with which code. This is how dropouts show."""
    error_bounds: list[float]
    """For each segment of the ring, how far a value can be from the exact sum."""

    @property
    def lacks_sites(self) -> bool:
        return self.outcome in ("summed", "revealed") and any(
            role in ("absent", "dropped out") for role in self.sites.values()
        )


@dataclass(frozen=True)
class Event:
    """One milestone of a study, with the party that signed it."""

    time: str
    party: str
    what: str


@dataclass(frozen=True)
class StudyOverview:
    """One study as the audit's report shows it: its parties, steps and milestones."""

    label: str
    charter: str
    fingerprints: dict[str, str]
    quorum: int
    min_cohort: int
    epsilon: float | None
    recalibrates: str | None
    """The study that trained the model, if this one only calibrates it again."""
    base: str | None
    lineage: list[str]
    """Under `start_from`, the studies behind the model, newest first."""
    initial_weights: str
    released_weights: str | None
    steps: list[StepRow]
    events: list[Event]


@dataclass(frozen=True)
class Departure:
    """One message that left a site."""

    time: str
    kind: str
    step: str | None
    refusal: str | None
    verdict: str | None
    size: int
    """Of the message and its payload together, in bytes."""
    sha256: str
    """Of the payload if there is one, and otherwise of the message."""


def overviews(record: PartyRecord) -> list[StudyOverview]:
    refusals = defaultdict(list)
    for message in record.messages.values():
        if isinstance(message.body, Refused):
            refusals[message.body.request].append(
                f"{record.name(message.entry.author)}: {message.body.code}"
            )
    return [_overview(study, refusals) for study in record.studies.values()]


def _overview(study: Transcript, refusals: Refusals) -> StudyOverview:
    charter, closes = study.charter, study.bodies(Close)
    keys = {COORDINATOR: charter.coordinator, **charter.sites}
    start = charter.study.start_from
    return StudyOverview(
        label=study.label,
        charter=study.digest,
        fingerprints={party: fingerprint(key) for party, key in keys.items()},
        quorum=charter.quorum,
        min_cohort=charter.min_cohort,
        epsilon=charter.epsilon_spent,
        recalibrates=label_of(study.base.manifest.charter) if study.base and charter.base else None,
        base=charter.base,
        lineage=[f"{each.name} ({each.charter[:8]})" for each in start.lineage] if start else [],
        initial_weights=charter.initial_weights,
        released_weights=closes[0].release.manifest.weights if closes else None,
        steps=[_step_row(study, step, refusals) for step in study.steps],
        events=_events(study),
    )


def departures(record: PartyRecord) -> dict[str, list[Departure]]:
    """By site: all that it sent, in its own record; all that arrived, in the coordinator's."""
    by_site = defaultdict(list)
    for digest, message in record.messages.items():
        author = message.entry.author
        if isinstance(message.body, SiteBody) and record.is_coordinators != (
            author == record.keeper
        ):
            by_site[record.name(author)].append(_departure(record, digest, message))
    return dict(sorted(by_site.items()))


def _departure(record: PartyRecord, digest: str, message: Message) -> Departure:
    body, payload = message.body, message.entry.payload
    about = record.messages.get(body.request, message) if isinstance(body, Refused) else message
    step = step_of(about.body)
    return Departure(
        time=message.entry.time,
        kind=body.kind,
        step=str(step) if step else None,
        refusal=body.code.value if isinstance(body, Refused) else None,
        verdict=body.verdict if isinstance(body, DriftVerdict) else None,
        size=len(message.canonical()) + (payload.size if payload else 0),
        sha256=payload.sha256 if payload else digest,
    )


def _step_row(study: Transcript, step: Step, refusals: Refusals) -> StepRow:
    computes, reveals = study.bodies(Compute, step), study.bodies(Reveal, step)
    cohort = set(reveals[0].uploads) if reveals else set()
    abandoned = study.bodies(Abandoned, step)
    masks = [m for m in study.bodies(Mask, step) if reveals and m.context == reveals[0].context]
    is_last = step == study.steps[-1] and not study.bodies(Close)
    if study.bodies(Summed, step):
        outcome = "summed"
    elif abandoned:
        outcome = "abandoned, counts as disclosed"
    elif study.bodies(Seed, step):
        outcome = "revealed"
    elif is_last:
        outcome = "unfinished"
    else:
        outcome = "abandoned, counts as disclosed" if reveals else "not revealed here"
    roles = {
        **dict.fromkeys(study.charter.sites, "absent" if masks else "not seen"),
        **dict.fromkeys(study.signers(Ready, step), "dropped out" if reveals else "ready"),
        **dict.fromkeys(study.signers(Declined, step), "no data"),
        **dict.fromkeys(cohort, "contributed"),
        **{site: "lost before its seed" for each in abandoned for site in each.missing},
    }
    segments = coarsest_segments(computes[0].request.ring) if computes and cohort else ()
    return StepRow(
        stage=step.stage,
        round=step.round,
        outcome=outcome,
        sites={site: roles[site] for site in study.charter.sites},
        cohort=len(cohort),
        void_attempts=max((compute.context.attempt for compute in computes), default=1) - 1,
        refusals=[each for m in study.messages(step) for each in refusals.get(m.digest(), ())],
        error_bounds=[segment.error_bound(len(cohort)) for segment in segments if segment.length],
    )


def _events(study: Transcript) -> list[Event]:
    """In the protocol's order, since each party's clock is only its own word."""
    messages = [*study.messages(), *(m for step in study.steps[-1:] for m in study.messages(step))]
    events: dict[tuple[str, str], Event] = {}
    for kind, usual in _EVENTS.items():
        for message in messages:
            if isinstance(message.body, kind):
                party, what = study.parties[message.entry.author], usual
                if isinstance(message.body, Pruned) and message.body.sums:
                    what = "pruned the uploads, seeds, and calibration and test histograms"
                events.setdefault((party, what), Event(message.entry.time, party, what))
    return list(events.values())
