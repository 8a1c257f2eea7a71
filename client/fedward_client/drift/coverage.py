"""How often the prediction sets held the true answer, counted where a batch has labels.

Nothing here is estimated without labels: such estimates stay high while accuracy falls.
"""

from collections.abc import Sequence

from fedward_client.data.dataset import Example
from fedward_client.data.study_data import cases_of
from fedward_client.evaluation.decisions import figures_of
from fedward_core.arrays import Flags, Floats
from fedward_core.records import Record
from fedward_core.study.release import DecisionFigures, Estimate, Manifest, Thresholds
from fedward_strategies.statistics import conformal
from fedward_strategies.statistics.decision import ScoredUnits, any_in_unit, decided
from fedward_strategies.statistics.metrics import covered, patient_rate
from fedward_strategies.statistics.task import task_of


class Coverage(Record):
    """How often the sets and decisions were right for a batch's labelled patients."""

    target: float
    own: Estimate
    """Under the site's own thresholds."""
    shared: Estimate
    outcomes: dict[str, Estimate | None]
    """Under the site's own thresholds, among the patients of each true outcome."""
    decision: DecisionFigures | None = None
    """Of the clinical question, if the study asks one."""
    sensitivity_target: float | None = None

    @property
    def misses_too_many(self) -> bool:
        """Whether the sensitivity is clearly below the promised one."""
        found = self.decision and self.decision.sensitivity
        return bool(found and found.high < (self.sensitivity_target or 0))

    @property
    def short(self) -> list[str]:
        """The outcomes whose coverage is clearly below the target."""
        return [name for name, rate in self.outcomes.items() if rate and rate.high < self.target]


def coverage_of(
    examples: Sequence[Example],
    shared_logits: Floats,
    own_logits: Floats,
    manifest: Manifest,
    own: Thresholds,
    decision: Thresholds | None,
    unfamiliar: Flags,
) -> Coverage | None:
    study = manifest.charter.study
    labelled = [row for row, example in enumerate(examples) if example.labels is not None]
    if not labelled:
        return None
    cases = cases_of([examples[row] for row in labelled], study)
    own_sets, shared_sets = (
        conformal.prediction_sets(logits[labelled], thresholds, task_of(study))
        for logits, thresholds in (
            (own_logits, own),
            (shared_logits, manifest.calibration.thresholds(study.confidence)),
        )
    )

    def overall(sets: Flags) -> Estimate | None:
        return patient_rate(covered(sets, cases.truth, task_of(study)), cases.patients)

    true = task_of(study).true_outcomes(cases.truth)
    by_outcome = zip(conformal.outcome_names(study), own_sets.T, true.T, strict=True)
    figures = None
    if decision:
        units = ScoredUnits.of(own_logits[labelled], cases, study)
        doubtful = any_in_unit(unfamiliar[labelled], units.of_example)
        figures = figures_of(units, decided(units.log_odds, decision, doubtful))
    return Coverage(
        decision=figures,
        sensitivity_target=study.promised_sensitivity if decision else None,
        target=study.confidence,
        own=overall(own_sets),
        shared=overall(shared_sets),
        outcomes={
            name: patient_rate(in_set[is_true], cases.patients[is_true])
            for name, in_set, is_true in by_outcome
        },
    )
