"""Verdicts under a yearly budget of false alarms.

Each of L planned looks may spend ALPHA / L. By the union bound, a year then holds a false `drift`
with a chance of at most ALPHA, however the looks depend on each other.
"""

import math
from enum import StrEnum

from fedward_strategies.drift.change import PERMUTATIONS

ALPHA = 0.05
LOOKS_PER_YEAR = 12
MAX_LOOKS_PER_YEAR = 366
PATIENTS_NEEDED = 20
"""With fewer on either side, finding no change means little."""
_RESOLUTION = 10
"""The four statistics tie for the least p-value, so the test's floor is 4 / permutations."""


class Verdict(StrEnum):
    """What a drift check concludes."""

    STABLE = "stable"
    WATCH = "watch"
    DRIFT = "drift"
    TOO_FEW = "too_few"

    @property
    def suspects_change(self) -> bool:
        return self in (Verdict.WATCH, Verdict.DRIFT)


def alarm_level(looks_per_year: int) -> float:
    return ALPHA / looks_per_year


def permutations_for(looks_per_year: int) -> int:
    return max(PERMUTATIONS, math.ceil(_RESOLUTION / alarm_level(looks_per_year)) - 1)


def verdict_of(p_value: float, reference: int, new: int, looks_per_year: int) -> Verdict:
    """`reference` and `new` count patients."""
    if p_value <= alarm_level(looks_per_year):
        return Verdict.DRIFT
    if p_value <= ALPHA:
        return Verdict.WATCH
    return Verdict.TOO_FEW if min(reference, new) < PATIENTS_NEEDED else Verdict.STABLE
