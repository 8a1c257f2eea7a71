"""A report's first screen: the answer to its reader's question, before any detail."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Tone = Literal["good", "warn", "bad"]


@dataclass(frozen=True)
class Tile:
    """One large figure, and the words that complete it."""

    figure: str
    caption: str


@dataclass(frozen=True)
class Opening:
    """What the macro `opening` in `parts.html` shows. All of it is plain text."""

    tone: Tone
    headline: str
    reasons: Sequence[str] = ()
    """Why the headline is not better. They come straight after it."""
    findings: Sequence[str] = ()
    """The main results, a sentence or two each."""
    tiles: Sequence[Tile] = ()
