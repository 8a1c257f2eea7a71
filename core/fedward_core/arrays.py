"""Names for the NumPy array types that every package uses, and a way through large ones."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]
Pixels = NDArray[np.uint8]


def in_chunks(rows: NDArray[Any]) -> list[NDArray[Any]]:
    """Views of a few thousand rows each, so that work on a large site's features copies few."""
    return np.split(rows, range(4096, len(rows), 4096))
