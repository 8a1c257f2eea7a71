"""Which frames of a site's clips are anchors, and which frames are each one's neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from fedward_core.arrays import Floats, Integers, Pixels
from fedward_core.study.charter import MIN_SITE_PATIENTS
from fedward_core.study.splits import Split
from fedward_core.training.data import Sample, StridedClip
from fedward_core.training.site import SiteData
from fedward_strategies.recipes.triplet.options import Options

REACH = 3
"""Neighbours lie one, two and three strides away."""
_WINDOW = 7
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2


@dataclass(frozen=True)
class Clip:
    """One clip's anchors for pre-training, and how many of its frames were dropped."""

    sample: Sample
    footage: StridedClip
    anchors: Integers
    """(anchors, 7) Places in the strided clip: the anchor, 3 neighbours before it, and 3 after."""
    without_lesion: int
    unlike: int
    """How many frames the lesion model dropped, and how many the SSIM rule."""


def clips_of(site: SiteData, options: Options) -> list[Clip]:
    """All the training patients' clips, labelled or not."""
    samples = [*site.samples(Split.TRAIN), *site.unlabelled()]
    filmed = [(sample, sample.footage) for sample in samples if sample.footage]
    clips = []
    for done, (sample, footage) in enumerate(filmed):
        site.progress("Choosing anchors", done, len(filmed))
        clips.append(clip_of(sample, footage, options))
    return clips


def usable(clips: Sequence[Clip]) -> list[Clip]:
    """Those with an anchor, if they are of enough patients to be summed."""
    anchored = [clip for clip in clips if len(clip.anchors)]
    patients = {clip.sample.patient for clip in anchored}
    return anchored if len(patients) >= MIN_SITE_PATIENTS else []


def clip_of(sample: Sample, footage: StridedClip, options: Options) -> Clip:
    frames, steps = footage.frames(), np.array(footage.numbers) // options.stride
    shows_lesion = footage.shows_lesion() if footage.shows_lesion else np.ones(len(steps), bool)
    kept: list[int] = []
    # The runs of a long clip lie far apart, so each begins afresh.
    for run in np.split(np.arange(len(steps)), np.flatnonzero(np.diff(steps) > 1) + 1):
        candidates = run[shows_lesion[run]].tolist()
        kept += candidates[:1]
        for place in candidates[1:]:
            if ssim(frames[kept[-1]], frames[place]) >= options.least_ssim:
                kept.append(place)
    shown = int(shows_lesion.sum())
    anchors = with_neighbours({int(steps[place]): place for place in kept})
    return Clip(sample, footage, anchors, len(steps) - shown, shown - len(kept))


def with_neighbours(kept: dict[int, int]) -> Integers:
    """From each kept frame's time, in strides, and its place, to `Clip.anchors`.

    A neighbour that was dropped, or lies outside the clip, is replaced by the kept one that is
    most nearly as far away. A frame with no neighbour at all is no anchor.
    """
    offsets = [side * far for side in (-1, 1) for far in range(1, REACH + 1)]
    rows = []
    for time, place in kept.items():
        if near := [offset for offset in offsets if time + offset in kept]:
            rows.append([place, *(kept[time + _most_like(offset, near)] for offset in offsets)])
    return np.array(rows, np.int64).reshape(-1, 1 + len(offsets))


def _most_like(wanted: int, offsets: Sequence[int]) -> int:
    return min(offsets, key=lambda offset: (abs(abs(offset) - abs(wanted)), abs(offset - wanted)))


def ssim(first: Pixels, second: Pixels) -> float:
    """Wang et al.'s structural similarity of two frames in grey, over square windows.

    Windows that are black in both are left out. They are the mask round the scan, and would
    lift any two frames of a narrow fan over the bar.
    """
    x, y = first.mean(2), second.mean(2)
    inner = slice(_WINDOW // 2, -(_WINDOW // 2))

    def local(values: Floats) -> Floats:
        return np.asarray(ndimage.uniform_filter(values, _WINDOW)[inner, inner])

    mean_x, mean_y = local(x), local(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    brightness = (2 * product + _C1) / (squares + _C1)
    structure = (2 * (local(x * y) - product) + _C2) / (local(x * x + y * y) - squares + _C2)
    lit = ndimage.maximum_filter(x + y, _WINDOW)[inner, inner] > 0
    return float((brightness * structure)[lit].mean()) if lit.any() else 0.0
