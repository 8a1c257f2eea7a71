"""What every decoder gives, and the limits that each checks before it decodes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from fedward_client.data.decoded import Box, Unusable

MAX_PIXELS = 64_000_000
MAX_FRAMES = 50_000


@dataclass(frozen=True)
class Source:
    frame_count: int
    frames: Callable[[Sequence[int]], Iterator[Image.Image]]
    """Decodes the frames at these rising indices, upright, in mode L or RGB."""
    pixel_aspect: float = 1.0
    """A pixel's height over its width."""
    region: Box | None = None
    """Where the scanner says that it drew the scan."""
    mm_per_pixel: tuple[float, float] | None = None
    """Across and down."""


def check_size(width: int, height: int, frame_count: int = 1) -> None:
    if width * height > MAX_PIXELS:
        raise Unusable(
            f"too large: {width} by {height} pixels, over the limit of {MAX_PIXELS:,} in all"
        )
    if frame_count > MAX_FRAMES:
        raise Unusable(f"too long: over the limit of {MAX_FRAMES:,} frames")


def sample(frame_count: int, most: int) -> list[int]:
    """The middle frames of up to `most` equal parts of a clip."""
    parts = min(frame_count, most)
    return [(2 * part + 1) * frame_count // (2 * parts) for part in range(parts)]


def white_level(values: np.ndarray) -> int:
    """The top of the bit depth that a detector really filled, as with 12 bits stored in 16.

    Stretching to the brightest pixel instead would turn a blank frame's noise into a picture.
    """
    bits = int(values.max()).bit_length()
    return (1 << max(8, bits + bits % 2)) - 1


def to_bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Scale linearly to uint8."""
    scaled = values.astype(np.float32)
    scaled -= black
    scaled *= 255 / ((white - black) or 1)
    return np.asarray(scaled.clip(0, 255, out=scaled).round(out=scaled), np.uint8)
