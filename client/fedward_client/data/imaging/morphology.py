"""Maximum and minimum over square windows, for masks and grey levels alike.

Comparing whole shifted arrays is several times as fast as SciPy's filters at these sizes, and
they were most of the time that an ultrasound image took.
"""

import numpy as np


def grown(values: np.ndarray, size: int) -> np.ndarray:
    return _over_square(np.maximum, values, size)


def eroded(values: np.ndarray, size: int) -> np.ndarray:
    return _over_square(np.minimum, values, size)


def opened(values: np.ndarray, size: int) -> np.ndarray:
    """Without whatever a square of this size does not fit into."""
    return grown(eroded(values, size), size)


def _over_square(extreme: np.ufunc, values: np.ndarray, size: int) -> np.ndarray:
    """An even size is taken as the next odd one, so that the window has a centre."""
    size |= 1
    values = np.pad(values, size // 2, mode="edge")
    covered = 1
    while covered < size:
        step = min(covered, size - covered)
        values = extreme(values[step:], values[:-step])
        values = extreme(values[:, step:], values[:, :-step])
        covered += step
    return values
