"""Every few frames of a clip, for a recipe that learns from how the picture moves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

RUN = 16
"""A clip that is too long to keep gives unbroken runs of about this many frames."""


@dataclass(frozen=True)
class Footage:
    numbers: Sequence[int]
    """Where each frame is in the clip, from 0 and rising."""
    frames: Callable[[], NDArray[np.uint8]]
    """RGB, (frames, size, size, 3)."""
    digest: str
    """Of the pixels, and of what decides `shows_lesion`."""
    shows_lesion: Callable[[], NDArray[np.bool_]] | None = None
    """(frames,) By the site's lesion model, if it names one."""


def strided(frame_count: int, stride: int, most: int) -> list[int]:
    """Every `stride`th frame, or else `most` of those, in runs that are spread over the clip."""
    every = np.arange(0, frame_count, stride)
    if len(every) <= most:
        return list(every.tolist())
    runs = np.array_split(np.arange(most), max(1, most // RUN))
    spare = len(every) - most
    # Each run lies in the middle of its part of the clip.
    places = [run + (2 * n + 1) * spare // (2 * len(runs)) for n, run in enumerate(runs)]
    return list(every[np.concatenate(places)].tolist())
