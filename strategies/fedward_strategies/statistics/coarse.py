"""Thresholds and baselines from coarse histograms whose every count carries noise.

Reading them takes only exactly rounded arithmetic, so that a replay gives the same bits anywhere.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedward_core.arrays import Floats, Integers
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.release import Baseline
from fedward_strategies.statistics.histograms import grid, patient_weights

EDGES = 23
LENGTH = EDGES + 2
"""A histogram's bins, of which the first and the last are open-ended, and then its patients."""
MAX_PARTS = 20
IMPOSSIBLE = 6
"""Standard deviations of the noise."""
_EVEN = np.append(np.arange(EDGES - 1) / (EDGES - 1), 1)
_UPPER = (
    np.array([50, 60, 68, 74, 77, 80, 83, 86, 88, 90, 91.5, 93, 94, 95, 96, 97, 98, 99, 100]) / 100
)


def counted(values: Floats, patients: Integers, edges: Floats) -> Floats:
    """(LENGTH,) Bins are closed on the right, and each patient weighs one."""
    weights = patient_weights(patients)
    return np.append(np.bincount(np.searchsorted(edges, values), weights, EDGES + 1), weights.sum())


@dataclass(frozen=True)
class Histogram:
    """A summed histogram, with the standard deviation of each count's noise."""

    edges: Floats
    bins: Floats
    patients: float
    noise: float

    def is_possible(self, most_patients: float, correction: float = 0) -> bool:
        """`correction` is the deviation of a further error, which leaves the bins adding up."""
        slack = IMPOSSIBLE * self.noise + 0.01
        adds_up = abs(math.fsum(self.bins) - self.patients) <= slack * math.sqrt(LENGTH)
        slack += IMPOSSIBLE * correction
        return bool(
            adds_up and self.bins.min() >= -slack and self.patients <= most_patients + slack
        )

    def quantiles(self, shares: Floats) -> Floats:
        """Estimates, which take the values to be even within a bin."""
        bins = self._cleaned()
        if not bins.any():
            return np.asarray(self.edges[0] + (self.edges[-1] - self.edges[0]) * shares)
        edges, reached = self._closed_edges(), np.cumsum(bins)
        wanted = np.clip(shares * reached[-1], 1e-9, reached[-1])
        places = np.searchsorted(reached, wanted)
        short = (reached[places] - wanted) / bins[places]
        return np.asarray(edges[places + 1] - short * (edges[places + 1] - edges[places]))

    def even_edges(self) -> Floats:
        """For a next sum, with about as many patients in each bin."""
        return grid(self._trimmed().quantiles(_EVEN))

    def upper_edges(self, confidence: float) -> Floats:
        """For a next sum, which is fine where the thresholds of `confidence` and above lie."""
        near = confidence + (1 - confidence) * np.array([0.12, 0.25, 0.5])
        inner = self._trimmed().quantiles(np.sort(np.concatenate([_UPPER, near])))
        # The last edge clears any few patients whom the noise hid.
        return grid(np.append(inner, inner[-1] + max(inner[-1] - inner[0], 0.1)))

    def threshold(self, confidence: float) -> float | None:
        """The least edge that covers `confidence` of the mixture of the sites. None: too few.

        Without noise, the patients above it may number (1 - confidence) N - 1: swapping one patient
        for a fresh one from the same site moves that number by at most one. Counting down from the
        top and stopping at the first edge that has too many, the noise counted so far has mean
        zero, but for that of the bin that stopped it. One deviation is given up for that bin.
        """
        allowed = (1 - confidence) * self.patients - 1 - self.noise + 1e-9
        too_many = np.cumsum(self.bins[:0:-1]) > allowed
        passed = int(too_many.argmax()) if too_many.any() else EDGES
        # The last edge lies far past every patient seen, so little but noise is counted above it.
        is_beyond = self.bins[-1] > allowed + 3 * self.noise
        return None if allowed < 0 or is_beyond else float(self.edges[-max(passed, 1)])

    def cuts(self) -> tuple[float, ...]:
        """The values that cut the patients into equal parts of ten or more."""
        parts = min(int(self.patients) // MIN_PATIENTS, MAX_PARTS)
        return tuple(grid(self.quantiles(np.arange(1, max(parts, 1)) / max(parts, 1))).tolist())

    def baseline(self, p95: float, p99: float) -> Baseline:
        """Neighbouring bins are merged until each holds at least ten patients."""
        cumulative = np.cumsum(self._cleaned())
        total, cuts, below = float(cumulative[-1]), list[int](), 0.0
        for index, weight in enumerate(cumulative[:-1].tolist()):
            is_distinct = not cuts or self.edges[index] > self.edges[cuts[-1]]
            if is_distinct and min(weight - below, total - weight) >= MIN_PATIENTS:
                cuts.append(index)
                below = weight
        shares = np.diff([0, *cumulative[cuts], total]) / total if total else np.ones(1)
        return Baseline(edges=self.edges[cuts].tolist(), shares=shares.tolist(), p95=p95, p99=p99)

    def at(self, shares: Sequence[float]) -> list[float]:
        return list(grid(self.quantiles(np.array(shares))).tolist())

    def _trimmed(self) -> Self:
        """Without the outer bins that together hold little but noise.

        Edges out there would leave a next sum many empty bins, whose noise hides the threshold.
        """
        bins, least = self.bins.copy(), min(self.noise, max(self.patients, 0) / (EDGES + 1) / 2)
        for inwards in (bins, bins[::-1]):
            inwards[: np.append(0, np.cumsum(least - inwards)).argmax()] = 0
        return replace(self, bins=bins) if bins.any() else self

    def _cleaned(self) -> Floats:
        """Without what is probably noise in an empty bin."""
        full = max(self.patients, 0) / (EDGES + 1)
        return np.where(self.bins > max(2 * self.noise - full / 2, 0), self.bins, 0)

    def _closed_edges(self) -> Floats:
        reach = (self.edges[-1] - self.edges[0]) / 4
        return np.concatenate([[self.edges[0] - reach], self.edges, [self.edges[-1] + reach]])
