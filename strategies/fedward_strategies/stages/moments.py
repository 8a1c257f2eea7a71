"""Stages that find the centre and spread of the training patients' features from noisy sums."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedward_core.arrays import Floats, Integers
from fedward_core.protocol.messages import Request
from fedward_core.study.release import Scaling
from fedward_core.study.splits import Split
from fedward_core.training.weights import Layout
from fedward_strategies.driver import GlobalWeights, StudyState, SumResult, request_of
from fedward_strategies.secure_sum.fixed_point import statistics_ring
from fedward_strategies.statistics.histograms import patient_weights
from fedward_strategies.statistics.noise import Contribution, Exact, Privacy

MU = 0.4
"""The default noise of each sum, as its Gaussian-DP parameter."""
RADIUS = 1.3
"""Standardised features are clipped to this root mean square, and squares to twice its square."""
MIN_SPREAD = 1e-4
_ROWS_AT_ONCE = 2048


class Refinement(NamedTuple):
    """A sum of clipped, standardised features, and the parts of `epsilon` that it spends."""

    on_centre: float
    """Zero leaves the centre where it is."""
    on_spread: float


BOUNDED = (
    Refinement(0.04, 0.02),
    Refinement(0.43, 0.02),
    Refinement(0.43, 0.02),
    Refinement(0, 0.04),
)
"""Under `epsilon`. The first finds the features' scale, and the last their spread."""


class MomentsStage(ABC):
    """Each round refines the centre and spread in `StudyState.memory`.

    A round of None is first by default: each site sends its own mean and spread, with noise in
    proportion to that spread. That suits features of any scale, but claims no `epsilon`.
    """

    name: str
    title: str
    discloses: str
    usual: tuple[Refinement | None, ...] = (None,)

    def __init__(self, width: int, block: int, privacy: Privacy) -> None:
        """Features in one `block` are of one kind, and noisy estimates shrink to their mean."""
        self._schedule = BOUNDED if privacy.mu else self.usual
        self._width, self._block = width, width if width % block else block
        self._privacy = privacy
        self.rounds = len(self._schedule)
        self.ring = statistics_ring(1 + 2 * width, fraction_bits=20)

    @abstractmethod
    def finished(self, state: StudyState, centre: Floats, spread: Floats) -> StudyState: ...

    def next(self, state: StudyState) -> Request | None:
        done = self._done(state)
        return request_of(self, state, None, done + 1) if done < self.rounds else None

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        done, (centre, spread) = self._done(state), self._so_far(state)
        (count,), first, second = np.split(total.decoded(), [1, 1 + self._width])
        patients, noise = max(float(count), 1.0), np.zeros(2)
        if refinement := self._schedule[done]:
            patients = state.counts[Split.TRAIN].patients
            noise = self._privacy.in_sum(1) * np.array(self._deviations(refinement)) / patients
        if refinement is None or refinement.on_centre:
            centre = centre + spread * self._shrunk(first / patients, noise[0])
        least = noise[1] / math.sqrt(self._block)
        spread = spread * np.sqrt(np.maximum(self._shrunk(second / patients, noise[1]), least))
        spread = np.maximum(spread, MIN_SPREAD)
        state = state.after_sum(self.name)
        if done + 1 < self.rounds:
            return replace(state, memory=(centre, spread))
        return self.finished(replace(state, memory=()), centre, spread)

    def contribution(
        self, state: StudyState, features: NDArray[np.float32], patients: Integers
    ) -> Contribution | None:
        weights, (centre, spread) = patient_weights(patients), self._so_far(state)
        count, refinement = weights.sum(), self._schedule[self._done(state)]

        def standardised(about: Floats) -> Iterator[tuple[Floats, Floats]]:
            for start in range(0, len(features), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                scaled = np.nan_to_num((features[rows] - about) / spread, posinf=0, neginf=0)
                yield weights[rows], scaled

        if refinement:
            first, second = np.zeros((2, self._width))
            for each, rows in standardised(centre):
                first += each @ _clipped(rows, RADIUS) * bool(refinement.on_centre)
                second += each @ _clipped(rows * rows, 2 * RADIUS**2)
            deviations = np.repeat([0, *self._deviations(refinement)], [1, *[self._width] * 2])
            return [Exact(np.concatenate([[0], first, second]), deviations)]
        if not count:
            return None
        mean = np.sum([each @ rows for each, rows in standardised(centre)], axis=0) / count
        squares = np.sum([each @ rows**2 for each, rows in standardised(mean)], axis=0) / count
        variance = np.repeat(squares.reshape(-1, self._block).mean(axis=1), self._block)
        own, unit = np.concatenate([[1], mean, variance]), self._privacy.deviation(self.name, 1, 0)
        of_mean = np.sqrt(variance * self._width) / MU
        # The count's noise goes into the weight of the site's mean too, and so cancels in the end.
        deviations = unit * np.concatenate([[0], of_mean, variance])
        return [Exact(count * own, deviations, along=unit * own)]

    def _deviations(self, refinement: Refinement) -> tuple[float, float]:
        """Of one site's noise in the sums of the features, and of their squares."""
        length = RADIUS * math.sqrt(self._width)
        squares = 2 * RADIUS * length
        return (
            self._privacy.deviation(self.name, length / MU, length, refinement.on_centre or 1),
            self._privacy.deviation(self.name, squares / MU / 2, squares, refinement.on_spread),
        )

    def _shrunk(self, values: Floats, noise: float) -> Floats:
        """Towards each block's mean, by the share of their scatter that is noise."""
        blocks = []
        for block in values.reshape(-1, self._block):
            apart = block - (mean := math.fsum(block) / len(block))
            scatter = math.fsum(apart * apart) / len(block)
            blocks.append(mean + apart * (max(1 - noise * noise / scatter, 0) if scatter else 0))
        return np.concatenate(blocks)

    def _done(self, state: StudyState) -> int:
        return len(state.sums_of(self.name))

    def _so_far(self, state: StudyState) -> tuple[Floats, ...]:
        if self._done(state):
            return tuple(np.asarray(each, np.float64) for each in state.memory)
        return np.zeros(self._width), np.ones(self._width)


def _clipped(rows: Floats, most: float) -> Floats:
    """Each row to a root mean square of at most `most`."""
    size = np.sqrt(np.mean(rows * rows, axis=1, keepdims=True))
    return np.asarray(rows / np.maximum(size / most, 1))


class StandardiseStage(MomentsStage):
    """Puts the features that a frozen backbone's head reads on one scale."""

    name = "standardise"
    title = "Standardising the features"
    discloses = "the mean and spread of the training patients' features"

    def __init__(self, layout: Layout, privacy: Privacy, columns: range | None = None) -> None:
        columns = columns or range(layout.shape_of("head.centre")[0])
        super().__init__(len(columns), layout.embedding_width, privacy)
        self.columns = slice(columns.start, columns.stop)
        self._layout = layout

    def finished(self, state: StudyState, centre: Floats, spread: Floats) -> StudyState:
        weights = state.model.weights.copy()
        tensors = self._layout.split(weights)
        tensors["head.centre"][self.columns], tensors["head.spread"][self.columns] = centre, spread
        return replace(state, model=GlobalWeights.of(weights))


class ScaleStage(MomentsStage):
    """Finds the scale of the embedding, in which distances from the federation are measured."""

    name = "scale"
    title = "Measuring what the federation's images look like"
    discloses = "the mean and spread of the training patients' embeddings"
    usual = (None, Refinement(0, 1))

    def __init__(self, layout: Layout, privacy: Privacy) -> None:
        super().__init__(layout.embedding_width, layout.embedding_width, privacy)

    def finished(self, state: StudyState, centre: Floats, spread: Floats) -> StudyState:
        scaling = Scaling(mean=centre.tolist(), variance=(spread * spread).tolist())
        return replace(state, scaling=scaling)
