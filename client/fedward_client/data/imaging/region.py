"""Finds the part of an image that shows the patient: an ultrasound scan, or a retina.

Both are convex, so the region is the convex hull of what is found. A dark lesion or a shadow
inside it is therefore never masked.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from PIL import Image, ImageChops, ImageDraw
from scipy import ndimage

from fedward_client.data.imaging.morphology import opened
from fedward_client.data.imaging.ultrasound_region import find_scan
from fedward_core.study.modality import Modality

_SEARCH_SIDE = 256
_SMALLEST_SEARCHED = 64
"""An image narrower than this is a thumbnail or a patch, not a screen."""
_RETINA_OVER_SURROUND = 6
_LEAST_RETINA_SHARE = 0.1


def find_region(frames: Sequence[Image.Image], modality: Modality) -> Image.Image | None:
    """A mask of the frames' size, or None to keep the whole image."""
    if modality.traits.crop == "none" or min(frames[0].size) < _SMALLEST_SEARCHED:
        return None
    factor = max(1, max(frames[0].size) // _SEARCH_SIDE)
    # The brightest channel keeps blue Doppler; the brightest frame fills a moving heart's fan.
    channels = (channel for frame in frames for channel in frame.reduce(factor).split())
    brightness = np.asarray(reduce(ImageChops.lighter, channels), np.int16)
    found = _find_retina(brightness) if modality.traits.crop == "disc" else find_scan(brightness)
    return None if found is None else _hull(found, factor, frames[0].size)


def _find_retina(brightness: np.ndarray) -> np.ndarray | None:
    corners = brightness[[1, 1, -2, -2], [1, -2, 1, -2]]
    surround = np.median(corners)
    # One corner may hold a name or a notch. With fewer alike, the retina fills the image.
    if np.sum(abs(corners - surround) <= 2) < 3 or 64 < surround < 240:
        return None
    lit = opened(abs(brightness - surround) > _RETINA_OVER_SURROUND, max(brightness.shape) // 16)
    parts, _ = ndimage.label(lit)
    areas = np.bincount(parts.ravel())
    areas[0] = 0
    if areas.max() < _LEAST_RETINA_SHARE * brightness.size:
        return None
    return np.asarray((areas >= areas.max() / 4)[parts])


def _hull(found: np.ndarray, factor: int, size: tuple[int, int]) -> Image.Image:
    rows = np.flatnonzero(found.any(axis=1))
    first = found[rows].argmax(axis=1) * factor
    last = (found.shape[1] - found[rows, ::-1].argmax(axis=1)) * factor - 1
    # Each row of the search stands for `factor` rows of the image.
    ys = np.column_stack([rows * factor, (rows + 1) * factor - 1]).ravel().tolist()
    left = list(zip(first.repeat(2).tolist(), ys, strict=True))
    right = list(zip(last.repeat(2).tolist(), ys, strict=True))
    mask = Image.new("1", size)
    ImageDraw.Draw(mask).polygon(_convex_side(left) + _convex_side(right[::-1]), fill=1)
    return mask


def _convex_side(points: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Andrew's monotone chain, for points that run anticlockwise on the screen."""
    side: list[tuple[int, int]] = []
    for x, y in points:
        while len(side) > 1:
            (ax, ay), (bx, by) = side[-2:]
            if (bx - ax) * (y - ay) < (by - ay) * (x - ax):
                break
            side.pop()
        side.append((x, y))
    return side
