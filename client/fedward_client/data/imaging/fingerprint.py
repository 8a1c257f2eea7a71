"""A summary of an image that survives saving it again, for finding near copies."""

from functools import reduce

import numpy as np
from PIL import Image

OUTLINE_BYTES = 32
_SIDE = 96
_COSINES = np.cos(np.pi * np.outer(np.arange(1, 17), np.arange(_SIDE) + 0.5) / _SIDE)


def fingerprint(pixels: np.ndarray) -> str:
    """In hexadecimal: the outline, then where the texture has peaks, then where it has pits.

    The outline (the signs of the coarse cosine transform) finds candidates quickly. Two patients
    in one view can share an outline, but never their speckle, so the texture decides.
    """
    frame = Image.fromarray(
        reduce(np.maximum, pixels[len(pixels) // 2].transpose(2, 0, 1))
    ).convert("F")
    grey = np.asarray(frame.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    outline = _COSINES @ grey @ _COSINES.T > 0
    around = grey[::3, 1::3] + grey[2::3, 1::3] + grey[1::3, ::3] + grey[1::3, 2::3]
    # In black surroundings, the only texture is that of the compression.
    texture = (grey[1::3, 1::3] - around / 4) * (grey[1::3, 1::3] > 8)
    bits = np.concatenate([outline, texture > 0.05, texture < -0.05], axis=None)
    return np.packbits(bits).tobytes().hex()
