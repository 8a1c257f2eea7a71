"""What a sheet says of where a finding is seen."""

from typing import NamedTuple


class Mark(NamedTuple):
    """A key frame, and perhaps a box on it. A still with a box is its own key frame."""

    frame: int
    """An index into the example's key frames."""
    labels: tuple[int, ...]
    """The classes that its row names."""
    box: tuple[float, float, float, float] | None = None
    """x0, y0, x1, y1, in prepared pixels."""
