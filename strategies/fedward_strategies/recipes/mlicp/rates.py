"""The four rates by which sets of "absent" and "present" are judged."""

from typing import Self

import numpy as np

from fedward_core.arrays import Flags
from fedward_core.records import Record
from fedward_core.study.release import SetResult
from fedward_core.training.data import Labels
from fedward_strategies.statistics.histograms import patient_weights


class Rates(Record):
    """Shares of the sets, with every patient weighing the same."""

    accuracy: float
    """The set holds the true value."""
    certain: float
    """It holds one value."""
    empty: float
    favourite: float
    """It holds one value, which is the true one."""

    @classmethod
    def of(cls, sets: Flags, cases: Labels) -> Self:
        """`sets` is (n, 2 * labels), for the labels of `cases.truth`."""
        absent, present = sets[:, 0::2], sets[:, 1::2]
        right, certain = np.where(cases.truth, present, absent), absent != present
        weights = patient_weights(cases.patients)

        def rate(flags: Flags) -> float:
            return float(np.average(flags.mean(axis=1), weights=weights))

        return cls(
            accuracy=rate(right),
            certain=rate(certain),
            empty=rate(~absent & ~present),
            favourite=rate(right & certain),
        )

    @classmethod
    def within(cls, result: SetResult) -> Self:
        """A set of both values is always right, so the federation's tallies give all four."""
        accuracy = result.coverage.value
        return cls(
            accuracy=accuracy,
            certain=max(1 - result.empty - result.ambiguous, 0),
            empty=result.empty,
            favourite=max(accuracy - result.ambiguous, 0),
        )
