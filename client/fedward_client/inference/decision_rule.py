"""Which thresholds and personalisation apply to a release, and what they promise."""

from dataclasses import dataclass, replace
from pathlib import Path

from fedward_client.calibration.site import SiteCalibration
from fedward_client.home import SiteHome
from fedward_client.inference.releases import study_of
from fedward_client.training.personalisation import Personalisation
from fedward_core.errors import InputError
from fedward_core.study.config import Study
from fedward_core.study.release import Manifest, Thresholds
from fedward_strategies.statistics import conformal
from fedward_strategies.statistics.task import SINGLE_LABEL, task_of


@dataclass(frozen=True)
class DecisionRule:
    """The thresholds and the personalisation under which a release predicts."""

    confidence: float
    thresholds: Thresholds
    own: Personalisation
    notes: tuple[str, ...]
    """Where the promise is less than the confidence, or is kept only by ruling nothing out."""
    too_few: tuple[str, ...] = ()
    """The outcomes that the notes are about."""
    site: SiteCalibration | None = None
    is_strict: bool = False
    decision: Thresholds | None = None
    """Of the clinical question, if the study asks one."""
    unfit_reasons: tuple[str, ...] = ()
    """If there are any, no threshold rules anything out."""


def rule_for(
    manifest: Manifest, home: Path | None, confidence: float | None = None, strict: bool = False
) -> DecisionRule:
    """With a site's `home`, that site's own rule. Otherwise the shared one."""
    confidence = manifest.charter.study.confidence if confidence is None else confidence
    if home is None:
        rule = _shared_rule(manifest, confidence, strict)
    else:
        rule = _site_rule(manifest, home, confidence, strict)
    if not (reasons := (*manifest.unfit_reasons, *(rule.site.unfit_reasons if rule.site else ()))):
        return rule
    return replace(
        rule,
        thresholds=(None,) * len(rule.thresholds),
        decision=rule.decision and (None, None),
        notes=(f"The model is unfit, so every input is referred. {' '.join(reasons)}",),
        unfit_reasons=reasons,
    )


def _site_rule(manifest: Manifest, home: Path, confidence: float, strict: bool) -> DecisionRule:
    study = manifest.charter.study
    folder = study_of(SiteHome(home), manifest)
    calibration = SiteCalibration.load(folder.calibration)
    thresholds = calibration.thresholds(manifest, confidence, strict)
    needed = conformal.patients_needed(confidence)
    outcomes = zip(
        conformal.outcome_names(study), calibration.patients(manifest), thresholds, strict=True
    )
    too_few = {name: (n, limit is None) for name, n, limit in outcomes if n < needed}
    notes = tuple(
        f"{name}: too few calibration patients here (have {patients}, need {needed}), so "
        f"{consequence(patients, confidence, always_in, study)}."
        for name, (patients, always_in) in too_few.items()
    )
    own = calibration.own_model(folder.path, manifest)
    decision = None
    if study.positive:
        decision = calibration.decision_thresholds(manifest, strict)
        notes = (calibration.promise(manifest, strict).in_words, *notes)
    return DecisionRule(
        confidence, thresholds, own, notes, tuple(too_few), calibration, strict, decision
    )


def consequence(
    patients: int, confidence: float, always_in: bool, study: Study | None = None
) -> str:
    """Of a site's having too few calibration patients of an outcome."""
    if always_in:
        return (task_of(study) if study else SINGLE_LABEL).without_threshold
    if not patients:
        return "no coverage is promised here"
    of_a_margin = bool(study and study.task == "segmentation")
    # Rounded down, or 18 patients would seem to give 95%.
    promised = int(1000 * conformal.site_guarantee(patients, confidence, of_a_margin)) / 10
    return f"the coverage promised is {promised:g}%"


def _shared_rule(manifest: Manifest, confidence: float, strict: bool) -> DecisionRule:
    if strict:
        raise InputError(
            "Strict mode goes by a site's own calibration patients, and no home is given.",
            "Add --home, or leave --strict out.",
        )
    thresholds = manifest.calibration.thresholds(confidence)
    names = conformal.outcome_names(manifest.charter.study)
    too_few = tuple(name for name, limit in zip(names, thresholds, strict=True) if limit is None)
    unbounded = task_of(manifest.charter.study).without_threshold
    notes = ["The shared thresholds cover the federation as a whole, not any one hospital."] + [
        f"{name}: the federation had too few patients of it, so {unbounded}." for name in too_few
    ]
    decision = manifest.calibration.decision.thresholds if manifest.calibration.decision else None
    if decision and decision[1] is None:
        notes.append("The federation had too few positive patients, so nobody is ruled out.")
    return DecisionRule(
        confidence, thresholds, Personalisation(), tuple(notes), too_few, decision=decision
    )
