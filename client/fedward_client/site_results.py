"""How the release does on one site's test patients. These figures stay at the site."""

from typing import Literal

import numpy as np

from fedward_client.decisions import decide
from fedward_client.site_calibration import SiteCalibration
from fedward_client.study_data import StudyData
from fedward_core.local import Cases, Flags, Floats, Outputs
from fedward_core.records import Record
from fedward_core.release import Estimate, Manifest, Thresholds
from fedward_core.splits import Split
from fedward_strategies import metrics
from fedward_strategies.conformal import outcome_names, set_sizes
from fedward_strategies.histograms import patient_weights
from fedward_strategies.scores import true_outcomes

ROC_POINTS = 500
REPORTED_CONFIDENCES = (0.8, 0.9, 0.95)


class ClassResult(Record):
    name: str
    patients: int
    auc: Estimate | None
    roc: tuple[tuple[float, float], ...]


class OutcomeResult(Record):
    name: str
    calibration_patients: int
    always_in: bool
    coverage: Estimate | None


class SetResult(Record):
    confidence: float
    coverage: Estimate
    referral: Estimate
    set_size: Estimate
    empty: float
    ambiguous: float
    unfamiliar: float


class SiteResults(Record):
    format: Literal[1] = 1
    patients: dict[Split, int]
    examples: dict[Split, int]
    has_patient_ids: bool
    classes: tuple[ClassResult, ...]
    outcomes: tuple[OutcomeResult, ...]
    own_rule: tuple[SetResult, ...]
    """Under the site's own thresholds, at several confidences. Empty without test patients."""
    shared_rule: SetResult | None
    """Under the shared thresholds alone, at the study's confidence."""

    def at(self, confidence: float) -> SetResult | None:
        return next((each for each in self.own_rule if each.confidence == confidence), None)


def site_results(
    manifest: Manifest,
    calibration: SiteCalibration,
    data: StudyData,
    shared_outputs: Outputs,
    outputs: Outputs,
) -> SiteResults:
    """`outputs` are under the site's personalisation."""
    study = manifest.charter.study
    cases = data.cases[Split.TEST]

    def under(thresholds: Thresholds, confidence: float, of: Outputs = outputs) -> SetResult:
        return _set_result(manifest, of, cases, thresholds, confidence)

    confidences = sorted({*REPORTED_CONFIDENCES, study.confidence}) if len(cases) else []
    shared = manifest.calibration.thresholds(study.confidence)
    own = calibration.thresholds(manifest, study.confidence)
    sets = decide(outputs, manifest, own).sets
    true = true_outcomes(cases.truth, study.multi_label)
    evidence = metrics.evidence(outputs.logits, study.multi_label)
    return SiteResults(
        patients={split: data.cases[split].patient_count for split in Split},
        examples={split: len(data.cases[split]) for split in Split},
        has_patient_ids=all(example.has_patient_id for example in data.dataset.examples),
        classes=tuple(
            _class_result(name, values, truth, cases)
            for name, values, truth in zip(study.classes, evidence.T, cases.truth.T, strict=True)
        ),
        outcomes=tuple(
            OutcomeResult(
                name=name,
                calibration_patients=patients,
                always_in=threshold is None,
                coverage=metrics.patient_rate(in_set[is_true], cases.patients[is_true]),
            )
            for name, patients, threshold, in_set, is_true in zip(
                outcome_names(study),
                calibration.patients(manifest),
                own,
                sets.T,
                true.T,
                strict=True,
            )
        ),
        own_rule=tuple(under(calibration.thresholds(manifest, c), c) for c in confidences),
        shared_rule=under(shared, study.confidence, shared_outputs) if len(cases) else None,
    )


def _class_result(name: str, values: Floats, truth: Flags, cases: Cases) -> ClassResult:
    positives, negatives = (len(np.unique(cases.patients[side])) for side in (truth, ~truth))
    curve = metrics.exact_roc(values, truth)
    if curve is None:
        return ClassResult(name=name, patients=positives, auc=None, roc=())
    points = np.column_stack(curve)
    shown = np.unique(np.linspace(0, len(points) - 1, ROC_POINTS).round().astype(int))
    auc = metrics.auc_estimate(metrics.area(curve), positives, negatives)
    return ClassResult(name=name, patients=positives, auc=auc, roc=points[shown].round(4).tolist())


def _set_result(
    manifest: Manifest, outputs: Outputs, cases: Cases, thresholds: Thresholds, confidence: float
) -> SetResult:
    multi_label = manifest.charter.study.multi_label
    decisions = decide(outputs, manifest, thresholds)
    covered, _, mean_sizes = metrics.set_quality(decisions.sets, cases.truth, multi_label)
    sizes = set_sizes(decisions.sets, multi_label)
    weights = patient_weights(cases.patients)

    def rate(values: Floats | Flags) -> Estimate:
        return metrics.wilson(float(np.average(values, weights=weights)), cases.patient_count)

    # No variable between 0 and `largest` spreads more than a two-valued one, so Wilson's
    # interval for the scaled size is a safe one, even where every set is alike.
    largest = decisions.sets.shape[1] // sizes.shape[1]
    size = rate(mean_sizes / largest)
    return SetResult(
        confidence=confidence,
        coverage=rate(covered),
        referral=rate(decisions.referred.mean(axis=1)),
        set_size=size.model_copy(
            update={end: largest * getattr(size, end) for end in ("value", "low", "high")}
        ),
        empty=rate((sizes == 0).mean(axis=1)).value,
        ambiguous=rate((sizes > 1).mean(axis=1)).value,
        unfamiliar=rate(decisions.unfamiliar).value,
    )
