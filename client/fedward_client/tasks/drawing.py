"""Outlines in the original's pixels, their sizes, and pictures of them."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor

from fedward_client.data.decoded import Geometry
from fedward_client.data.imaging.morphology import eroded
from fedward_core.arrays import Flags, Pixels
from fedward_strategies.tasks.outlines import Maps

COLOURS = ("#ffb000", "#00e0a0", "#ff70c0", "#ffff40", "#ff5030", "#b090ff")
"""Of the model's outlines, by structure."""
TRUE_COLOUR, MARGIN_COLOUR = "#40b0ff", "#ffffff"


def carried_back(maps: Maps, geometry: Geometry) -> Maps:
    """(structures, height, width) Minus infinity where the model did not look."""
    left, top, right, bottom = map(round, geometry.placed)
    x0, y0, x1, y1 = map(round, geometry.crop)
    x1, y1 = min(x1, geometry.width), min(y1, geometry.height)
    whole = np.full((len(maps), geometry.height, geometry.width), -np.inf, np.float32)
    for target, logits in zip(whole, maps, strict=True):
        seen = Image.fromarray(np.ascontiguousarray(logits[top:bottom, left:right]))
        scaled = seen.resize((x1 - x0, y1 - y0), Image.Resampling.BILINEAR)
        target[y0:y1, x0:x1] = np.asarray(scaled)
    return whole


def sizes_of(inside: Flags, geometry: Geometry) -> dict[str, float | None]:
    """The area, and the longest diameter of the largest piece. In mm where the scale is known."""
    area, scale = int(inside.sum()), geometry.mm_per_pixel
    return {
        "pixels": area,
        "mm2": round(area * math.prod(scale), 1) if scale else None,
        "diameter_mm": round(_diameter(inside, scale), 1) if scale else None,
    }


def _diameter(inside: Flags, scale: tuple[float, float]) -> float:
    from scipy import ndimage
    from scipy.spatial.distance import pdist

    pieces, count = ndimage.label(inside)
    if not count:
        return 0.0
    largest = pieces == np.bincount(pieces.ravel())[1:].argmax() + 1
    # The two farthest pixels each begin or end a row.
    down = np.flatnonzero(largest.any(axis=1))
    ends = largest[down].argmax(axis=1), largest.shape[1] - 1 - largest[down, ::-1].argmax(axis=1)
    points = np.column_stack([np.concatenate(ends), np.tile(down, 2)]) * scale
    return float(pdist(points).max()) + min(scale)


def traced(frame: Pixels, regions: Sequence[tuple[Flags, str]]) -> Image.Image:
    """The frame with each region's boundary in its colour. Later ones lie on top."""
    pixels = np.array(np.broadcast_to(frame, (*frame.shape[:2], 3)))
    for inside, colour in regions:
        edge = inside & ~eroded(inside, 3 + 2 * (max(inside.shape) // 500))
        pixels[edge] = ImageColor.getrgb(colour)
    return Image.fromarray(pixels)


def by_structure(labels: Pixels) -> list[tuple[Flags, str]]:
    numbers = np.unique(labels[labels > 0]).tolist()
    return [(labels == each, COLOURS[(each - 1) % len(COLOURS)]) for each in numbers]
