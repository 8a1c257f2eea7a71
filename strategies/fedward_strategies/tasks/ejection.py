"""From outlines of the left ventricle in apical views to its ejection fraction."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np

from fedward_core.arrays import Floats
from fedward_strategies.tasks.beats import beats_in
from fedward_strategies.tasks.numbers import Measurement, TargetScale
from fedward_strategies.tasks.outlines import Maps

VENTRICLE = "left ventricle"
PERCENT = TargetScale(centre=50.0, spread=12.0, least=0.0, most=100.0)
APICAL_VIEWS = ("", "2CH", "3CH", "4CH")
"""A file whose sheet names no view is taken to be apical."""
ONE_VIEW_WIDENING = 1.4
"""On real stills, the 95th percentile of the error is about this much larger with one view."""
AREAS = (0.005, 0.5)
"""The least and the most of an image that a ventricle covers."""
MIN_IN_ONE_PIECE = 0.85
MIN_FILL = 0.85
"""Of the ellipse that has the outline's own second moments."""
MAX_ELONGATION = 5.0
MIN_PLAUSIBLE_FRAMES = 0.8
MAX_BEAT_SPREAD = 0.15
"""The median distance of a loop's beats from their median, as fractions."""
REMAINING = (0.05, 1.0)
MAX_REMAINING_IN_A_VIEW = 1.25
"""The share of the volume that is left at end-systole."""


@dataclass(frozen=True)
class Contraction:
    """The ventricle's volume in one file, in units that only that file's view shares."""

    view: str
    diastole: float | None = None
    systole: float | None = None
    frames: tuple[int, ...] = ()
    """Those that were measured: a still's one, or a typical beat's end-diastole and end-systole."""
    fault: str = ""

    @property
    def is_used(self) -> bool:
        return bool(self.frames) and self.view in APICAL_VIEWS


def volume_of(logits: Maps) -> float:
    """By the area-length formula, in cubic pixels. Not a number if the outline is implausible."""
    from scipy import ndimage

    pieces, count = ndimage.label(logits > 0)
    if not count:
        return math.nan
    sizes = np.bincount(pieces.ravel())[1:]
    # Probabilities near the boundary place it to a fraction of a pixel.
    down, across = np.nonzero(ndimage.binary_dilation(pieces == sizes.argmax() + 1, iterations=2))
    weights = (1 + np.tanh(logits[down, across].astype(float) / 2)) / 2
    area = float(weights.sum())
    if sizes.max() < MIN_IN_ONE_PIECE * sizes.sum() or not AREAS[0] < area / logits.size < AREAS[1]:
        return math.nan
    width, length = 4 * np.sqrt(np.linalg.eigvalsh(np.cov([down, across], aweights=weights)))
    if area < MIN_FILL * math.pi / 4 * width * length or length > MAX_ELONGATION * width:
        return math.nan
    return float(8 * area * area / (3 * math.pi * length))


def of_a_still(volume: float, view: str, phase: str) -> Contraction:
    if phase not in ("ED", "ES"):
        return Contraction(view)
    if math.isnan(volume):
        fault = f"the outline at {phase} is no plausible ventricle"
        return Contraction(view, frames=(0,), fault=fault)
    if phase == "ED":
        return Contraction(view, diastole=volume, frames=(0,))
    return Contraction(view, systole=volume, frames=(0,))


def of_a_loop(volumes: Floats, numbers: Sequence[int], view: str) -> Contraction:
    """`numbers` are the frames that `volumes` are of."""
    known, shown = ~np.isnan(volumes), (numbers[len(numbers) // 2],)
    if known.mean() < MIN_PLAUSIBLE_FRAMES:
        fault = f"the outline is no plausible ventricle in {1 - known.mean():.0%} of the frames"
        return Contraction(view, frames=shown, fault=fault)
    places = np.flatnonzero(known)
    volumes = np.interp(np.arange(len(volumes)), places, volumes[known])
    if not (beats := beats_in(volumes)):
        return Contraction(view, frames=shown, fault="the loop shows no whole heartbeat")
    remaining = np.array([beat.systole / beat.diastole for beat in beats])
    median = float(np.median(remaining))
    if np.median(np.abs(remaining - median)) > MAX_BEAT_SPREAD:
        return Contraction(view, frames=shown, fault="the loop's beats disagree with each other")
    typical = beats[int(np.abs(remaining - median).argmin())]
    return Contraction(view, 1.0, median, tuple(numbers[place] for place in typical.frames))


def ejection_fraction(files: Sequence[Contraction]) -> Measurement:
    """In percent, before its correction. Two views combine as in the biplane formula."""

    def unmeasured(reason: str) -> Measurement:
        return Measurement(math.nan, reason=reason)

    apical = [each for each in files if each.is_used]
    if faults := [
        each.fault + f" ({each.view})" * bool(each.view) for each in apical if each.fault
    ]:
        return unmeasured("; ".join(dict.fromkeys(faults)))
    by_view = defaultdict[str, list[float]](list)
    for view in dict.fromkeys(each.view for each in apical):
        own = [(each.diastole, each.systole) for each in apical if each.view == view]
        by_view[view] += [small / large for large, small in own if large and small]
        full = [large for large, small in own if large and not small]
        empty = [small for large, small in own if small and not large]
        if full and empty:
            by_view[view].append(geometric_mean(empty) / geometric_mean(full))
        elif full or empty:
            return unmeasured(f"{view or 'the view'} has no still marked {'ES' if full else 'ED'}")
    views = [geometric_mean(each) for each in by_view.values() if each]
    if not views:
        return unmeasured("there is no apical loop, and no pair of stills marked ED and ES")
    remaining = geometric_mean(views)
    if remaining >= REMAINING[1] or max(views) > MAX_REMAINING_IN_A_VIEW:
        return unmeasured("the ventricle is no smaller at ES than at ED")
    if remaining < REMAINING[0]:
        return unmeasured("the ventricle all but vanishes at ES")
    return Measurement(100 * (1 - remaining), ONE_VIEW_WIDENING if len(views) == 1 else 1.0)
