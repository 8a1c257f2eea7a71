"""Tells an examination from the other images in an export: masks, logos, forms and text pages."""

import numpy as np
from PIL import Image
from scipy import ndimage

from fedward_client.data.decoded import DOCUMENT, DRAWING
from fedward_client.data.imaging.morphology import eroded, grown

_SEARCH_SIDE = 256
_LEAST_PAGE_SIDE = 100
_MAX_LEVELS = 12
_LEAST_TISSUE = 0.004
"""The share of the image that must be neither flat nor a thin stroke."""


def looks_like(frame: Image.Image) -> str:
    """What the frame is, if it is no examination."""
    step = max(1, max(frame.size) // _SEARCH_SIDE)
    # Picking pixels, unlike averaging them, keeps the paper between letters flat.
    grey = np.ascontiguousarray(np.asarray(frame.convert("L"))[::step, ::step])
    paper = np.median(grey)
    if paper > 170 and min(grey.shape) >= _LEAST_PAGE_SIDE:
        unlettered = eroded(grown(grey, 7), 7)
        lettering = (unlettered - grey > 60).mean()
        on_paper = (abs(grey - paper) < 25).mean()
        if (unlettered > paper - 30).mean() > 0.93 and on_paper > 0.7 and lettering > 0.002:
            return DOCUMENT
    flat = grown(grey, 3) - eroded(grey, 3) <= 1
    if flat.mean() < 0.4:
        return ""
    of_level, flat_of_level = (np.bincount(v, minlength=256) for v in (grey.ravel(), grey[flat]))
    drawn = np.zeros(256, bool)
    for level in np.argsort(-flat_of_level)[:_MAX_LEVELS]:
        beside = of_level[max(0, level - 4) : level + 5].sum()
        # A drawn level stands alone, while smooth tissue has as much of the next ones.
        if flat_of_level[level] > 0.3 * beside:
            drawn[max(0, level - 3) : level + 4] = True
    tissue = ndimage.uniform_filter((~drawn[grey]).astype(np.float32), 11) > 0.75
    return DRAWING if tissue.mean() < _LEAST_TISSUE else ""
