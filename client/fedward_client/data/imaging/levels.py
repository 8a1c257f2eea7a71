"""Chooses which stored values become black and white, for grey and colour images alike.

Where `legacy` is set, the choice is that of preparation format 1, unless that ruins the image.
"""

import numpy as np

_SAMPLED = 100_000
_RUINED_SHARE = 1 / 8
"""Tissue that fills less of the range than this is all but lost in 8 bits."""
_FILLED_SHARE = 0.45
"""Values that reach this far into a bit depth are taken to be of that depth."""


def to_bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Scale linearly to uint8."""
    scaled = values.astype(np.float32)
    scaled -= black
    scaled *= 255 / ((white - black) or 1)
    return np.asarray(scaled.clip(0, 255, out=scaled).round(out=scaled), np.uint8)


def full_scale(value: float) -> int:
    """The top of the least even bit depth that holds the value."""
    bits = int(value).bit_length()
    return (1 << max(8, bits + bits % 2)) - 1


def inner_values(values: np.ndarray) -> np.ndarray:
    """A sample without the lowest and the highest value, which backdrops and lettering have."""
    some = values.ravel()[:: values.size // _SAMPLED | 1]
    for kept in ((some > values.min()) & (some < values.max()), some < values.max()):
        if kept.any():
            return np.asarray(some[kept])
    return some


def unsigned_range(
    values: np.ndarray, legacy: bool, *, stated: float = np.inf, legacy_white: float = 0
) -> tuple[float, float]:
    """From 0 to the top of the bit depth that a detector really filled, as with 12 bits in 16.

    Stretching to the brightest tissue instead would turn a blank frame's noise into an image.
    White moves smoothly from one depth to the next, so that similar images stay similar.
    """
    top = float(np.percentile(inner_values(values), 99.5))
    if legacy:
        white = legacy_white or min(stated, full_scale(values.max()))
        if top >= _RUINED_SHARE * white:
            return 0, white
    upper = full_scale(top)
    lower = max(255, upper // 4)
    if upper > lower and top < _FILLED_SHARE * upper:
        way = (top - lower) / (_FILLED_SHARE * upper - lower)
        return 0, min(stated, max(top, lower * 4 ** (way * way * (3 - 2 * way))))
    return 0, min(stated, upper)


def signed_range(values: np.ndarray, legacy: bool, least: float = 0) -> tuple[float, float]:
    """For values that have no natural black: from the darkest to the brightest but for outliers."""
    lowest, highest = float(values.min()), float(values.max())
    black, white = np.percentile(inner_values(values), [0.05, 99.95]).tolist()
    if black == white or (legacy and white - black >= 2 * _RUINED_SHARE * (highest - lowest)):
        black, white = lowest, highest
    return black, max(white, black + least)


def own_range(values: np.ndarray, legacy: bool) -> tuple[float, float]:
    """Black and white for a file that does not state its bit depth."""
    if values.dtype.kind == "f" or values.min() < 0:
        return signed_range(values, legacy)
    return unsigned_range(values, legacy)
