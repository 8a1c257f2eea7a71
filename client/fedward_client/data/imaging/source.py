"""What every decoder gives, and the limits that each checks before it decodes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from PIL import Image

from fedward_client.data.decoded import Box, Unusable

MAX_PIXELS = 64_000_000
MAX_FRAMES = 50_000
_MAX_SKEWED_PIXEL = 10
_PLAUSIBLE_MM = (0.001, 5.0)


@dataclass(frozen=True)
class Source:
    """An opened image or clip, whose frames are decoded when they are asked for."""

    frame_count: int
    frames: Callable[[Sequence[int]], Iterator[Image.Image]]
    """Decodes the frames at these rising indices, upright, in mode L or RGB."""
    pixel_aspect: float = 1.0
    """A pixel's height over its width."""
    region: Box | None = None
    """Where the scanner says that it drew the scan."""
    mm_per_pixel: tuple[float, float] | None = None
    """Across and down."""
    is_document: bool = False
    """The file says that it is a scanned page."""


def check_size(width: int, height: int, frame_count: int = 1) -> None:
    if width * height > MAX_PIXELS:
        raise Unusable(
            f"too large: {width} by {height} pixels, over the limit of {MAX_PIXELS:,} in all"
        )
    if frame_count > MAX_FRAMES:
        raise Unusable(f"too long: over the limit of {MAX_FRAMES:,} frames")


def checked_aspect(height: float, width: float) -> float:
    if not 1 / _MAX_SKEWED_PIXEL <= height / width <= _MAX_SKEWED_PIXEL:
        raise Unusable(f"damaged: its pixels claim a shape of {height:g} to {width:g}")
    return height / width


def plausible_mm(across: float, down: float) -> tuple[float, float] | None:
    least, most = _PLAUSIBLE_MM
    return (across, down) if least <= across <= most and least <= down <= most else None


def sample(frame_count: int, most: int) -> list[int]:
    """The middle frames of up to `most` equal parts of a clip."""
    parts = min(frame_count, most)
    return [(2 * part + 1) * frame_count // (2 * parts) for part in range(parts)]
