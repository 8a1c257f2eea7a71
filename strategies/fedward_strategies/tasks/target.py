"""The stages that regression adds: the target's scale, a linear head, and a correcting line."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from fedward_core.arrays import Floats, Integers
from fedward_core.protocol.messages import Request
from fedward_core.study.config import Study
from fedward_core.training.weights import Layout, Weights
from fedward_strategies.driver import GlobalWeights, StudyState, SumResult, request_of
from fedward_strategies.secure_sum.fixed_point import statistics_ring
from fedward_strategies.stages.descent import HeadStage
from fedward_strategies.stages.moments import MomentsStage
from fedward_strategies.statistics.histograms import patient_weights
from fedward_strategies.statistics.noise import Contribution, Exact, Privacy
from fedward_strategies.tasks.ejection import PERCENT
from fedward_strategies.tasks.numbers import ScoredNumbers, TargetScale

TARGET, CORRECTION = "head.target", "correction"
NOISE = 1.0
"""Of each sum, in patients."""
MAX_EXPONENT = 100
STANDARD_CLIP = 3.0
MIN_CORRECTED = 30
"""With fewer patients, the noise would spoil more than the line mends."""
SLOPES = (0.1, 2.0)


def target_scale(weights: Weights, layout: Layout) -> TargetScale:
    return TargetScale(*layout.split(weights)[TARGET].tolist())


def _with_tensor(state: StudyState, layout: Layout, name: str, values: ArrayLike) -> StudyState:
    weights = state.model.weights.copy()
    layout.split(weights)[name][:] = values
    return replace(state, model=GlobalWeights.of(weights))


class _OneSum:
    name: str
    title: str
    discloses: str
    rounds = 1

    def __init__(self, length: int, layout: Layout, privacy: Privacy) -> None:
        self.ring = statistics_ring(length, fraction_bits=12)
        self._layout, self._deviation = layout, privacy.deviation(self.name, NOISE, 0)

    def next(self, state: StudyState) -> Request | None:
        return None if state.sums_of(self.name) else request_of(self, state)

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        state = state.after_sum(self.name)
        return self._fitted(state, total.decoded().tolist())

    def _fitted(self, state: StudyState, sums: list[float]) -> StudyState:
        raise NotImplementedError


class MagnitudeStage(_OneSum):
    """Finds a power of two near the target's size, so that its moments fit a sum in any unit."""

    name = "magnitude"
    title = "Finding the number's size"
    discloses = "the order of magnitude of the training patients' numbers"

    def __init__(self, layout: Layout, privacy: Privacy) -> None:
        super().__init__(2, layout, privacy)

    def contribution(self, numbers: Floats, patients: Integers) -> Contribution | None:
        if not len(numbers):
            return None
        own = np.array([1.0, math.frexp(math.sqrt(np.mean(numbers * numbers)))[1]])
        count = len(np.unique(patients))
        return [Exact(count * own, np.array([0, self._deviation]), along=self._deviation * own)]

    def _fitted(self, state: StudyState, sums: list[float]) -> StudyState:
        exponent = min(max(round(sums[1] / max(sums[0], 1)), -MAX_EXPONENT), MAX_EXPONENT)
        return _with_tensor(state, self._layout, TARGET, (0, math.ldexp(1, exponent)))


class TargetStage(MomentsStage):
    """Finds the target's mean and standard deviation, from numbers divided by its magnitude."""

    name = "target"
    title = "Standardising the number"
    discloses = "the mean and spread of the training patients' numbers"

    def __init__(self, layout: Layout, privacy: Privacy) -> None:
        super().__init__(1, 1, privacy)
        self._layout = layout

    def finished(self, state: StudyState, centre: Floats, spread: Floats) -> StudyState:
        unit = target_scale(state.model.weights, self._layout).spread
        return _with_tensor(state, self._layout, TARGET, unit * np.append(centre, spread))


class NumberHeadStage(HeadStage):
    """Least squares on a frozen backbone's features. Clipped gradients make it Huber's loss."""

    logit_noise = 0.4

    def __init__(self, study: Study, layout: Layout, privacy: Privacy) -> None:
        super().__init__(study, layout, privacy)
        # A squared error curves more sharply than a logistic loss.
        self.reach /= 2.5


class CorrectStage(_OneSum):
    """Fits the line from the fraction that outlines give to the one that the sheets hold."""

    name = "correct"
    title = "Correcting the measurement"
    discloses = "five sums of the training patients' measured and true ejection fractions"

    def __init__(self, layout: Layout, privacy: Privacy) -> None:
        super().__init__(5, layout, privacy)

    def contribution(self, uncorrected: ScoredNumbers) -> Contribution:
        scored = uncorrected.measured
        x, y = (
            np.clip((each - PERCENT.centre) / PERCENT.spread, -STANDARD_CLIP, STANDARD_CLIP)
            for each in (scored.values, scored.truth)
        )
        terms = np.array([np.ones(len(x)), x, y, x * x, x * y])
        return [Exact(terms @ patient_weights(scored.patients), self._deviation)]

    def _fitted(self, state: StudyState, sums: list[float]) -> StudyState:
        if sums[0] < MIN_CORRECTED:
            return state
        x, y, xx, xy = (each / sums[0] for each in sums[1:])
        slope = min(max((xy - x * y) / max(xx - x * x, 0.01), SLOPES[0]), SLOPES[1])
        intercept = PERCENT.centre * (1 - slope) + PERCENT.spread * (y - slope * x)
        return _with_tensor(state, self._layout, CORRECTION, (slope, intercept))
