"""The stages that only a study with `start_from` has."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from fedward_core.arrays import Flags, Floats, Integers
from fedward_core.protocol.messages import Request
from fedward_core.study.config import Study
from fedward_core.study.release import Comparison, Estimate
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_core.training.site import SiteScorer
from fedward_strategies.driver import StudyState, SumResult, request_of
from fedward_strategies.secure_sum.fixed_point import statistics_ring
from fedward_strategies.stages.descent import HeadStage
from fedward_strategies.stages.evaluate import EvaluateStage
from fedward_strategies.statistics.decision import ScoredUnits
from fedward_strategies.statistics.descent import Descent
from fedward_strategies.statistics.metrics import Z95, auc_difference
from fedward_strategies.statistics.noise import Contribution, Exact, Privacy
from fedward_strategies.statistics.randomised_response import unbiased
from fedward_strategies.statistics.small_counts import shown_count
from fedward_strategies.statistics.task import task_of

NOISE = np.array([0.3, 0.6, 0.15, 1.0])
"""Of the weighted difference, the weight, the weighted variance and the patients."""
MIN_WEIGHT = 5.0
"""Ten patients on each side."""


class ContinuedHeadStage(HeadStage):
    """Noisy gradient descent that begins at the starting release's head."""

    def descent(self, state: StudyState) -> Descent:
        descent = super().descent(state)
        if self.name in state.descents:
            return descent
        tensors = self._layout.split(state.model.weights)
        weight, bias = (tensors[f"head.{part}"].astype(np.float64) for part in ("weight", "bias"))
        coefficients = np.column_stack([weight * math.sqrt(weight.shape[1]), bias])
        return replace(descent, coefficients=coefficients)


class ReleaseTestStage(EvaluateStage):
    """Evaluates the starting release under its own thresholds. An unfit one stays unfit."""

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        nobody_calibrated = (np.zeros_like(self._like.concordances), np.zeros(1))
        tested = super().fold(replace(state, memory=nobody_calibrated), total)
        return replace(tested, unfit_reasons=state.unfit_reasons or tested.unfit_reasons)


def subjects(study: Study) -> list[str]:
    """What AUCs are reported for. An empty name is the clinical question."""
    return [""] * bool(study.positive) + [study.classes[index] for index in _classes(study)]


def _classes(study: Study) -> list[int]:
    """Without one whose AUC is the question's."""
    reported = task_of(study).reported_classes(len(study.classes))
    is_same = study.unit == "image" and len(study.positive) == 1
    return [
        n
        for n in reported
        if not is_same or (len(reported) > 1 and study.classes[n] not in study.positive)
    ]


def rankings(logits: Floats, labels: Labels, study: Study) -> list[tuple[Floats, Flags, Integers]]:
    """For each of `subjects`: the scores, the truth, and whose each is."""
    task, found = task_of(study), []
    if study.positive:
        units = ScoredUnits.of(logits, labels, study)
        found.append((units.log_odds, units.positive, units.patients))
    odds = task.log_odds(logits)
    return found + [(odds[:, n], labels.truth[:, n], labels.patients) for n in _classes(study)]


class CompareStage:
    """Sums the sites' paired differences in AUC, each weighted as in van Elteren's test."""

    name = "compare"
    title = "Comparing with the starting release"
    discloses = "by how much the new model ranks the test patients better than the starting release"
    rounds = 1

    def __init__(self, study: Study, privacy: Privacy) -> None:
        self._study, self._privacy = study, privacy
        self._deviations = NOISE * privacy.deviation(self.name, 1, 0)
        self.ring = statistics_ring(len(NOISE) * len(subjects(study)), fraction_bits=12)

    def next(self, state: StudyState) -> Request | None:
        is_due = Split.TEST in state.counts and not state.sums_of(self.name)
        return request_of(self, state) if is_due else None

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        rows = total.decoded().reshape(-1, len(NOISE)).tolist()
        comparison = tuple(
            Comparison(of=name, gain=self._gain(*row))
            for name, row in zip(subjects(self._study), rows, strict=True)
        )
        return replace(state.after_sum(self.name), comparison=comparison)

    def contribution(self, site: SiteScorer, state: StudyState) -> Contribution | None:
        if not len(labels := site.cases(Split.TEST)):
            return None
        new, old = site.outputs(Split.TEST, state.temperature).logits, site.starting_logits()
        rows = unbiased(partial(self._differences, new, old), labels)
        return [Exact(rows.ravel(), np.tile(self._deviations, len(rows)))]

    def _differences(self, new: Floats, old: Floats, labels: Labels) -> Floats:
        pairs = zip(*(rankings(each, labels, self._study) for each in (new, old)), strict=True)
        rows = np.zeros((len(subjects(self._study)), len(NOISE)))
        for row, ((ours, truth, patients), (theirs, _, _)) in zip(rows, pairs, strict=True):
            if gain := auc_difference(ours, theirs, truth, patients):
                having, lacking = (len(np.unique(patients[side])) for side in (truth, ~truth))
                weight = having * lacking / (having + lacking)
                spread = weight * (gain.high - gain.low) / (2 * Z95)
                row[:] = weight * gain.value, weight, spread * spread, gain.patients
        return rows

    def _gain(
        self, weighted: float, weight: float, variance: float, patients: float
    ) -> Estimate | None:
        if weight < MIN_WEIGHT or not (shown := shown_count(patients)):
            return None
        noise, _, of_variance, _ = map(self._privacy.in_sum, self._deviations.tolist())
        variance = max(variance, 0) * self._privacy.widening * self._privacy.widening
        half = Z95 * math.sqrt(variance + of_variance + noise * noise)
        value, low, high = (
            round(min(max((weighted + shift) / weight, -1), 1), 3) for shift in (0, -half, half)
        )
        return Estimate(value=value, low=low, high=high, patients=shown)
