"""Whether a model is fit to use at a site. What is here holds for every kind of task.

A task adds concerns of its own, and the sentences and tiles that say how well the model did.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from fedward_client.evaluation.results import SiteResults
from fedward_core.report.formatting import decimal
from fedward_core.report.opening import Opening, Tile, Tone
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.release import Manifest
from fedward_strategies.drift.federation import FederationDistance, Grade

RECOGNISABLE_FROM = 0.75
"""The membership AUC from which a release says too much about who trained it."""
_SHORTCUTS = {"overlays": "overlays", "scanner": "the scanner", "size": "the image size"}
_WHEN_UNFIT = "It gives no confident answer. The figures below are what it would have done."
_WHEN_A_TEST_FAILS = (
    "This study only tested an earlier release, which goes on answering until it is no longer used."
)


class Severity(IntEnum):
    """How much a concern weighs. The gravest one gives the headline."""

    CAUTION = 1
    UNPROVEN = 2
    UNFIT = 3
    """Only for what is among the `unfit_reasons`, under which `predict` gives no answer."""


@dataclass(frozen=True)
class Concern:
    """One reason not to rely on the model here, or to do so with care."""

    severity: Severity
    brief: str
    """A sentence that counts no patients, and so may leave the site."""
    detail: str = ""
    """Further sentences, for the site's own report."""


_HEADLINES: dict[Severity | None, tuple[Tone, str]] = {
    None: ("good", "Fit to use here: the model passed its tests on this hospital's patients."),
    Severity.CAUTION: ("warn", "Fit to use here, with care."),
    Severity.UNPROVEN: (
        "warn",
        "Not shown to be fit to use here. Have a clinician read every image.",
    ),
    Severity.UNFIT: ("bad", "Not fit to use here. Have a clinician read every image."),
}


@dataclass(frozen=True)
class Judgement:
    """All that the first screen of a site's report says."""

    concerns: Sequence[Concern]
    findings: Sequence[str] = ()
    tiles: Sequence[Tile] = ()

    @property
    def gravest_first(self) -> list[Concern]:
        return sorted(self.concerns, key=lambda concern: -concern.severity)

    def opening(self) -> Opening:
        tone, headline = _HEADLINES[max((each.severity for each in self.concerns), default=None)]
        reasons = [f"{each.brief} {each.detail}".strip() for each in self.gravest_first]
        return Opening(tone, headline, reasons, self.findings, self.tiles)


def general_concerns(
    manifest: Manifest, results: SiteResults, federation: FederationDistance | None = None
) -> Iterator[Concern]:
    def unfit(brief: str, reasons: Iterable[str]) -> Concern:
        outcome = _WHEN_A_TEST_FAILS if manifest.charter.only_tests else _WHEN_UNFIT
        return Concern(Severity.UNFIT, brief, " ".join([*reasons, outcome]))

    if manifest.unfit_reasons:
        yield unfit("The release is signed as unfit.", manifest.unfit_reasons)
    if own := [each for each in results.unfit_reasons if each not in manifest.unfit_reasons]:
        yield unfit("The model failed its test on this hospital's patients.", own)
    if federation and federation.grade == Grade.FAR:
        # Another camera is often far, and its own labelled patients then show whether that matters.
        yield Concern(
            Severity.CAUTION,
            "These images are far from those that the model learnt from.",
            "Check that they are the right kind of examination.",
        )
    if manifest.charter.study.is_trial:
        yield Concern(Severity.UNPROVEN, "This was a trial of one round, to test the set-up.")
    if not results.has_patient_ids:
        yield Concern(
            Severity.CAUTION,
            "Some files have no patient id, so these figures may look better than they are.",
            " ".join(results.identity),
        )
    for shortcut in results.shortcuts:
        brief = f"It may have learnt from {_SHORTCUTS[shortcut.feature]} in place of disease."
        yield Concern(Severity.CAUTION, brief, f"{shortcut.text} {shortcut.remedy}")
    if (told := results.membership) and told.value >= RECOGNISABLE_FROM and told.low > 0.5:
        yield Concern(
            Severity.CAUTION,
            "The release can show who trained it, so keep it within the federation.",
            f"It tells training patients from others with an AUC of {decimal(told)}.",
        )


def too_few(have: int, whom: str) -> Iterator[Concern]:
    """A concern, if the patients that a figure rests on are too few to judge by."""
    if have < MIN_PATIENTS:
        yield Concern(
            Severity.UNPROVEN,
            f"There are too few {whom} to say how well the model does here.",
            f"Have {have}, need {MIN_PATIENTS}.",
        )
