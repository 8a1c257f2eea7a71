"""What a benchmark gives to `python -m benchmarks`, and the table that they make together."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Setup:
    """What a benchmark's `compare(setup)` may need."""

    peers: Path
    """The peers' own environment. `benchmarks.peers.environment.installed` builds it."""
    data: Path | None
    """The folder of public tasks, if one was named."""


class Skipped(Exception):
    """A benchmark lacks something. The text says what to do about it."""


@dataclass(frozen=True)
class Comparison:
    """One row. A target bounds ours over the peer's, or with no peer our figure itself."""

    work: str
    unit: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    at_most: float | None = None
    at_least: float | None = None

    @property
    def judged(self) -> float:
        return self.ours if self.theirs is None else self.ours / self.theirs

    @property
    def is_met(self) -> bool | None:
        """None without a target."""
        if self.at_most is not None:
            return self.judged <= self.at_most
        return None if self.at_least is None else self.judged >= self.at_least

    def cells(self) -> tuple[str, ...]:
        has_peer = self.theirs is not None
        bounds = {"at most": self.at_most, "at least": self.at_least}
        target = "".join(
            f"{words} {_figure(bound, '' if has_peer else self.unit)}"
            for words, bound in bounds.items()
            if bound is not None
        )
        return (
            self.work,
            _figure(self.ours, self.unit),
            self.peer,
            _figure(self.theirs, self.unit) if has_peer else "",
            _figure(self.judged) if has_peer else "",
            target,
            {True: "met", False: "**missed**", None: ""}[self.is_met],
        )


def markdown(comparisons: Iterable[Comparison]) -> str:
    head = ("Work", "fedward", "Against", "Its figure", "Ratio", "Target", "Result")
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *(c.cells() for c in comparisons))]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _figure(value: float, unit: str = "") -> str:
    return f"{value:{',.0f' if value >= 100 else '.3g'}} {unit}".strip()
