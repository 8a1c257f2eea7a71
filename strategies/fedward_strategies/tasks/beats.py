"""Finds end-diastole and end-systole in the ventricle's volume over a loop, without an ECG."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fedward_core.arrays import Floats

MIN_FRAMES = 8
MIN_HALF_BEAT = 3
"""Frames from one phase to the other."""
TURN = 0.5
"""The share of its whole range by which the volume must come back for a turn to count."""
SLIGHT_TURN = 0.2
"""The same near an end, in a loop that has no other beat."""
MIN_RANGE = 0.04
"""Of the largest volume."""
MIN_SPREAD_OVER_JITTER = 2.8
"""Of volumes that are only noise, this ratio is about 1.5."""
LEVEL = 0.4
"""At a loop's end, the volume has turned if its slope is under this share of its steepest."""


class Beat(NamedTuple):
    """A largest volume and the smallest next to it, with their places in the loop."""

    diastole: float
    systole: float
    frames: tuple[int, int]


def beats_in(volumes: Floats) -> list[Beat]:
    """One for each emptying and each filling. Empty if the loop shows no whole one."""
    if len(volumes) < MIN_FRAMES:
        return []
    smooth = _smoothed(volumes)
    span, jitter = float(np.ptp(smooth)), float(np.median(np.abs(volumes - smooth)))
    if span < MIN_RANGE * smooth.max() or smooth.std() < MIN_SPREAD_OVER_JITTER * jitter:
        return []
    turns = _turns(smooth, TURN * span)
    # The first and the last may only be where the recording was cut.
    sure = turns[1:-1]
    if len(sure) < 2:
        first, last = (
            [place] * _has_turned(smooth, place, end)
            for end, place in ((0, turns[0]), (-1, turns[-1]))
        )
        sure = [*first, *sure, *last]
    pairs = [sorted(pair, key=lambda place: -smooth[place]) for pair in pairwise(sure)]
    if any(abs(full - empty) < MIN_HALF_BEAT for full, empty in pairs):
        return []
    return [Beat(float(smooth[full]), float(smooth[empty]), (full, empty)) for full, empty in pairs]


def _smoothed(volumes: Floats) -> Floats:
    """A local parabola lowers no peak, as a moving mean would."""
    from scipy.signal import savgol_filter

    return np.asarray(savgol_filter(volumes, 5, 2))


def _turns(values: Floats, least: float) -> list[int]:
    """Alternating highs and lows, each at least `least` from the one before."""
    turns, low, high, rising = list[int](), 0, 0, None
    for place, value in enumerate(values):
        low, high = (place if value < values[low] else low, place if value > values[high] else high)
        if rising is not True and value - values[low] >= least:
            turns.append(low)
            rising, high = True, place
        elif rising is not False and values[high] - value >= least:
            turns.append(high)
            rising, low = False, place
    return [*turns, high if rising else low]


def _has_turned(values: Floats, place: int, end: int) -> bool:
    if abs(values[end] - values[place]) > SLIGHT_TURN * np.ptp(values):
        return True
    step = max(len(values) // 20, 1)
    slopes = np.abs(values[step:] - values[:-step])
    return bool(slopes[min(max(place - step, 0), len(slopes) - 1)] < LEVEL * slopes.max())
