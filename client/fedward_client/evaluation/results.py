"""How the release does on one site's patients. These figures stay at the site."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedward_client.calibration.promise import Promise
from fedward_client.calibration.site import SiteCalibration
from fedward_client.check.meanings import identity_lines
from fedward_client.check.shortcuts import Shortcut, find_shortcuts
from fedward_client.data.dataset import Example
from fedward_client.data.study_data import cases_of
from fedward_client.evaluation.decisions import ReaderComparison, against_readers, figures_of
from fedward_client.evaluation.subgroups import breakdowns
from fedward_core.arrays import Flags, Floats, Integers
from fedward_core.records import Record
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.release import (
    DecisionFigures,
    Estimate,
    Figure,
    Manifest,
    Performance,
    SetResult,
)
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels, Outputs
from fedward_strategies.recipes import options_of
from fedward_strategies.statistics import metrics, performance
from fedward_strategies.statistics.baselines import unfamiliar_among
from fedward_strategies.statistics.conformal import outcome_names, prediction_sets, referrals
from fedward_strategies.statistics.decision import ScoredUnits, any_in_unit
from fedward_strategies.statistics.fitness import broken_promises
from fedward_strategies.statistics.task import task_of

ROC_POINTS = 500

FOLDS = 10
"""Of the cross-validation at a hospital that took no part."""


class ClassResult(Record):
    """One class against the rest, on a site's test patients."""

    name: str
    patients: int
    auc: Estimate | None
    roc: tuple[tuple[float, float], ...]


class OutcomeResult(Record):
    """The coverage of one outcome, and the calibration patients behind its threshold."""

    name: str
    calibration_patients: int
    always_in: bool
    coverage: Estimate | None


class Subgroup(Record):
    """The results of the test patients who share one value of a column."""

    name: str
    patients: int
    performance: Performance | None
    sets: SetResult | None
    """Under the site's own thresholds. Both are None with too few patients."""


class SubgroupColumn(Record):
    """A site's results, broken down by one column of its sheet."""

    name: str
    groups: tuple[Subgroup, ...]
    left_out: str
    """Why there are no groups."""


class Unlabelled(Record):
    """What the model learnt from at this site without a label."""

    patients: int = 0
    examples: int = 0
    labels_set_aside: int = 0
    """Patients whose labels were too few to be used."""


class SiteResults(Record):
    """How a release does on one site's test patients, as `results.json` holds it."""

    format: Literal[1] = 1
    patients: dict[Split, int]
    examples: dict[Split, int]
    has_patient_ids: bool
    classes: tuple[ClassResult, ...]
    outcomes: tuple[OutcomeResult, ...]
    performance: Performance | None
    own_rule: tuple[SetResult, ...]
    """Under the site's own thresholds, at several confidences. Empty without test patients."""
    strict_rule: SetResult | None
    shared_rule: SetResult | None
    """In strict mode, and under the shared thresholds alone, at the study's confidence."""
    subgroups: tuple[SubgroupColumn, ...]
    unlabelled: Unlabelled = Unlabelled()
    decision: DecisionFigures | None = None
    """Under the site's own thresholds. None without a clinical question or test patients."""
    promise: Promise | None = None
    reader: ReaderComparison | None = None
    unfit_reasons: tuple[str, ...] = ()
    """Why the model failed its test at this site. The manifest has the federation's reasons."""
    membership: Estimate | None = None
    """The AUC with which the released model's loss tells training patients from test patients.
    At 0.5 it cannot tell them apart."""
    unreferred_errors: Estimate | None = None
    """Of the prediction sets that were not referred, those that lack the truth."""
    is_cross_fitted: bool = False
    """Whether the training patients also calibrate, each under a head that never saw them."""
    shortcuts: tuple[Shortcut, ...] = ()
    """What predicts this site's labels besides disease."""
    identity: tuple[str, ...] = ()
    """Sentences on how many files have no patient id."""
    figures: tuple[Figure, ...] = ()
    """Of segmentation and regression, which have no classes or sets."""

    @property
    def has_labels(self) -> bool:
        return any(self.patients.values())

    def at(self, confidence: float) -> SetResult | None:
        return next((each for each in self.own_rule if each.confidence == confidence), None)


@dataclass(frozen=True)
class Tested:
    """Labelled examples that the model never saw."""

    examples: Sequence[Example]
    shared: Outputs
    own_logits: Floats
    own_sets: Callable[[float, bool], Flags]
    """At a confidence, and strict or not, under thresholds that owe nothing to the example."""
    own_calls: Callable[[ScoredUnits, Flags], Integers]
    """The decisions under such thresholds, given which units cannot be assessed."""


def site_results(
    manifest: Manifest,
    calibration: SiteCalibration,
    splits: Mapping[Split, Sequence[Example]],
    tested: Tested,
) -> SiteResults:
    study = manifest.charter.study
    confidence, task = study.confidence, task_of(study)
    cases = cases_of(tested.examples, study)
    unfamiliar = unfamiliar_among(tested.shared, manifest.calibration)
    everyone = np.ones(len(cases), bool)

    def of_sets(sets: Flags, at: float = confidence, rows: Flags = everyone) -> SetResult | None:
        among = cases.among(rows)
        tallies = performance.set_tallies(sets[rows], unfamiliar[rows], among, task)
        return performance.set_result_from(tallies, study, at) if rows.any() else None

    def subgroup(name: str, rows: Flags) -> Subgroup:
        among = cases.among(rows)
        enough = among.patient_count >= MIN_PATIENTS
        return Subgroup(
            name=name,
            patients=among.patient_count,
            performance=_performance(tested.own_logits[rows], among, study) if enough else None,
            sets=of_sets(own_sets, rows=rows) if enough else None,
        )

    own_sets = tested.own_sets(confidence, False)
    headline = of_sets(own_sets)
    levels = [
        of_sets(tested.own_sets(c, False), c) for c in options_of(study).reported_confidences(study)
    ]
    shared = manifest.calibration.thresholds(confidence)
    thresholds = calibration.thresholds(manifest, confidence)
    behind = calibration.patients(manifest)
    figures = reader = None
    if study.positive and len(cases):
        units = ScoredUnits.of(tested.own_logits, cases, study)
        calls = tested.own_calls(units, any_in_unit(unfamiliar, units.of_example))
        figures = figures_of(units, calls)
        reader = against_readers(units, calls, tested.examples, study)
    answered = ~referrals(own_sets, unfamiliar, task)
    wrong = task.by_question(own_sets & task.true_outcomes(cases.truth)).sum(axis=2) == 0
    whose = np.broadcast_to(cases.patients[:, None], answered.shape)
    examples = [example for each in splits.values() for example in each]
    return SiteResults(
        shortcuts=find_shortcuts(examples, study),
        identity=tuple(identity_lines(examples)),
        decision=figures,
        reader=reader,
        promise=calibration.promise(manifest) if study.positive else None,
        unreferred_errors=metrics.patient_rate(wrong[answered], whose[answered]),
        unfit_reasons=(
            *calibration.unfit_reasons,
            *broken_promises(headline.coverage if headline else None, figures, study),
        ),
        is_cross_fitted=study.is_cross_fitted
        and calibration.is_member
        and not manifest.charter.base,
        patients={split: len({e.patient for e in splits.get(split, ())}) for split in Split},
        examples={split: len(splits.get(split, ())) for split in Split},
        has_patient_ids=all(e.has_patient_id for each in splits.values() for e in each),
        classes=_class_results(tested.own_logits, cases, study),
        outcomes=[
            OutcomeResult(
                name=name,
                calibration_patients=behind[outcome],
                always_in=thresholds[outcome] is None,
                coverage=headline.outcomes[outcome] if headline else None,
            )
            for outcome, name in enumerate(outcome_names(study))
        ],
        performance=_performance(tested.own_logits, cases, study) if len(cases) else None,
        own_rule=[level for level in levels if level],
        strict_rule=of_sets(tested.own_sets(confidence, True)),
        shared_rule=of_sets(prediction_sets(tested.shared.logits, shared, task)),
        subgroups=[
            SubgroupColumn(
                name=each.column,
                groups=[subgroup(name, rows) for name, rows in each.groups.items()],
                left_out=each.left_out,
            )
            for each in breakdowns(tested.examples)
        ],
    )


def _performance(logits: Floats, cases: Labels, study: Study) -> Performance:
    aucs = [each.auc for each in _class_results(logits, cases, study)]
    tallies = performance.answer_tallies(logits, cases, task_of(study))
    return performance.performance_from(tallies, aucs, study, MIN_PATIENTS)


def _class_results(logits: Floats, cases: Labels, study: Study) -> list[ClassResult]:
    evidence = task_of(study).log_odds(logits)
    return [
        _class_result(name, values, truth, cases)
        for name, values, truth in zip(study.classes, evidence.T, cases.truth.T, strict=True)
    ]


def _class_result(name: str, values: Floats, truth: Flags, cases: Labels) -> ClassResult:
    positives, negatives = (len(np.unique(cases.patients[side])) for side in (truth, ~truth))
    curve = metrics.exact_roc(values, truth)
    if curve is None:
        return ClassResult(name=name, patients=positives, auc=None, roc=())
    points = np.column_stack(curve)
    shown = np.unique(np.linspace(0, len(points) - 1, ROC_POINTS).round().astype(int))
    auc = metrics.auc_estimate(metrics.area(curve), positives, negatives)
    return ClassResult(name=name, patients=positives, auc=auc, roc=points[shown].round(4).tolist())
