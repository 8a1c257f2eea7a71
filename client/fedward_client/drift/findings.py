"""All that one drift report says. As JSON, it is the output of `fedward drift --json`."""

from pathlib import Path

from pydantic import computed_field

from fedward_client.data.dataset import Dataset
from fedward_client.drift.causes import MAX_SCANNERS_NAMED, Cause
from fedward_client.drift.coverage import Coverage
from fedward_client.drift.history import Budget
from fedward_client.drift.since_calibration import SinceCalibration
from fedward_core.files import encodable
from fedward_core.records import Record
from fedward_core.report import interval, percent
from fedward_core.report.formatting import counted, listed, stated_percent
from fedward_core.study.release import Estimate
from fedward_strategies.drift.budget import ALPHA, PATIENTS_NEEDED, Verdict
from fedward_strategies.drift.federation import FederationDistance, Grade


class UnusualImage(Record):
    """A new image that is among the least like the site's training images."""

    file: str
    scanner: str
    beyond: float | None
    """The share of calibration patients that are less unusual."""


class SkippedFile(Record):
    """A file of the batch that could not be used, and why."""

    file: str
    reason: str


def skipped_files(dataset: Dataset) -> list[SkippedFile]:
    """A withdrawn patient's files are counted, and not named."""
    return [
        SkippedFile(file="(not named)", reason="withdrawn")
        if each.reason.startswith("withdrawn")
        else SkippedFile(file=encodable(each.file), reason=encodable(each.reason))
        for each in dataset.skipped
    ]


class Findings(Record):
    """What one drift check found in a batch of new patients, and what to do about it."""

    study: str
    study_id: str
    is_member: bool
    """False where the site took no part, and calibrated by itself."""
    verdict: Verdict
    p_value: float | None
    """None, like the effect size and the change, where either side has no patient."""
    effect_size: float | None
    patients: int
    """New ones: those that were compared."""
    reference_patients: int
    patients_left_out: int
    """Because the model was trained or calibrated on them."""
    images: int
    images_without_patient_id: int
    change: SinceCalibration | None
    federation: FederationDistance | None
    """None without a new patient."""
    coverage: Coverage | None
    """None without labels."""
    referred: Estimate | None
    unusual: tuple[UnusualImage, ...]
    budget: Budget
    repeated: bool
    """The same batch was checked before, so this is no new check."""
    skipped: tuple[SkippedFile, ...]
    report: Path

    @property
    def causes(self) -> tuple[Cause, ...]:
        return self.change.causes if self.change else ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def promise_failed(self) -> bool:
        """Whether the labels show it, whatever the verdict on the images."""
        return bool(broken_promises(self.coverage))

    @property
    def headline(self) -> str:
        return (
            "Promise failed" if self.promise_failed else self.verdict.replace("_", " ").capitalize()
        )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        of_images = summary(self.verdict, self.reference_patients, self.patients)
        return " ".join([*broken_promises(self.coverage), of_images])

    @computed_field  # type: ignore[prop-decorator]
    @property
    def next_steps(self) -> list[str]:
        return next_steps(self)


_SENTENCES = {
    Verdict.STABLE: "No change was found in this hospital's images since the model was calibrated.",
    Verdict.WATCH: (
        "This hospital's images may have changed since the model was calibrated, but the sign is "
        "too weak for an alarm."
    ),
    Verdict.DRIFT: (
        "This hospital's images have changed since the model was calibrated, so its promise "
        "may no longer hold."
    ),
}
_FOR_CAUSE = {
    "scanner": "Ask the imaging department when the scanner or its software changed.",
    "quality": "Ask the imaging department whether gain, presets or export settings changed.",
    "prevalence": "Ask whether referrals or screening have changed who is being scanned.",
    "unknown": "Look at the most unusual images for a new view, probe or kind of patient.",
}
_EFFECT_WORDS = ((0.8, "large"), (0.5, "medium"), (0.2, "small"), (0, "negligible"))
"""Cohen's conventions."""


def effect_in_words(effect_size: float) -> str:
    return next(word for least, word in _EFFECT_WORDS if effect_size >= least)


def summary(verdict: Verdict, reference: int, new: int) -> str:
    if verdict != Verdict.TOO_FEW:
        return _SENTENCES[verdict]
    side, have = ("calibration", reference) if reference < PATIENTS_NEEDED else ("new", new)
    return (
        f"There are too few {side} patients to say that nothing has changed: "
        f"have {have}, need {PATIENTS_NEEDED}."
    )


def broken_promises(coverage: Coverage | None) -> list[str]:
    """A sentence for each promise that the batch's labels clearly contradict."""
    if coverage is None:
        return []
    failures, found = [], coverage.decision and coverage.decision.sensitivity
    if found and coverage.misses_too_many:
        failures.append(
            f"The labels show that too much disease is missed: the model kept {interval(found)} of "
            f"{counted(found.patients, 'positive patient')} for work-up, against a target of "
            f"{stated_percent(coverage.sensitivity_target or 0)}."
        )
    if coverage.short:
        failures.append(
            f"The labels show coverage below the {stated_percent(coverage.target)} target for "
            f"{listed(coverage.short)}: the true answer is ruled out too often."
        )
    return failures


def next_steps(findings: Findings) -> list[str]:
    """Most urgent first."""
    steps = []
    budget = findings.budget
    if findings.promise_failed:
        steps += [
            "Have a clinician read every image from now on, and review the patients whom the model "
            "has ruled out.",
            f"Check that the labels mean what they did before. Then {_recalibrate(findings)}.",
        ]
    elif findings.verdict == Verdict.DRIFT:
        steps.append("Have a clinician read every image until the change is understood.")
    elif findings.verdict == Verdict.STABLE:
        steps.append("Carry on, and run the next report as planned.")
    # A new scanner accounts for its own brightness, so the first cause is the one to follow up.
    steps += [_FOR_CAUSE[cause.kind] for cause in findings.causes[:1]]
    steps += _for_evidence(findings)
    if findings.change and not any(cause.kind == "scanner" for cause in findings.causes):
        new = [each.name for each in findings.change.scanners if each.new]
        steps += [
            f"A scanner or software version is new here: {name}. The model was not calibrated "
            "on it, so have some of its images checked."
            for name in new[:MAX_SCANNERS_NAMED]
        ]
    if findings.federation and findings.federation.grade == Grade.FAR:
        steps.append(
            "These images are far from those that the model learnt from. Check that the folder "
            "holds the right kind of examination."
        )
    if budget.exceeded:
        steps.append(
            f"The year's plan is exceeded: this is check {budget.looks} of {budget.planned}, so "
            f"the chance of a false alarm in {budget.year} may be {budget.false_alarm_bound:.1%} "
            f"instead of {percent(ALPHA)}. Check less often, or plan more with --looks-per-year."
        )
    return steps


def _recalibrate(findings: Findings) -> str:
    if findings.is_member:
        return (
            "undo the change, or ask the coordinator to recalibrate on recent labelled patients "
            "('fedward study recalibrate')"
        )
    return "undo the change, or run 'fedward calibrate --replace' on recent labelled patients"


def _for_evidence(findings: Findings) -> list[str]:
    coverage = findings.coverage
    if findings.promise_failed:
        return []
    if findings.verdict == Verdict.WATCH:
        return [
            "Carry on, and run the next report on fresh patients, more of them if you can. "
            "Chance alone gives this verdict about once in twenty reports."
        ]
    if findings.verdict == Verdict.DRIFT:
        sample = "more of these patients" if coverage else "a sample of these patients"
        return [
            f"Label {sample}, chosen at random, and run the report again: only labels show "
            f"whether the answers have suffered. If they have, {_recalibrate(findings)}."
        ]
    if findings.verdict != Verdict.TOO_FEW:
        return []
    if findings.reference_patients < PATIENTS_NEEDED:
        remedy = (
            "Label more recent patients, and ask the coordinator to recalibrate on them."
            if findings.is_member
            else "Run 'fedward calibrate --replace' on more patients."
        )
        return [f"{remedy} Until then, only a large change can raise an alarm here."]
    return [f"Add at least {PATIENTS_NEEDED - findings.patients} more, and run the report again."]
