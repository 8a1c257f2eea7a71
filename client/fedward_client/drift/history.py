"""The record of every check of new patients, and what the year's checks have spent."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Literal, Self

from fedward_core.records import Hex32, Record
from fedward_strategies.drift.budget import ALPHA, LOOKS_PER_YEAR, Verdict, alarm_level
from fedward_strategies.drift.federation import Grade


class DriftCheck(Record):
    """One drift check of one batch, as the site's history keeps it."""

    format: Literal[1] = 1
    batch: Hex32
    time: datetime
    folder: str
    looks_per_year: int
    patients: int
    verdict: Verdict
    p_value: float | None
    """None where one side had no patient, so that nothing was tested and nothing spent."""
    effect_size: float | None
    grade: Grade | None
    promise_failed: bool = False
    """Whether the batch's labels showed that, whatever the verdict on its images."""

    @property
    def name(self) -> str:
        return f"{self.time:%Y-%m-%d}-{self.batch[:12]}"


class Budget(Record):
    """The calendar year of one check, up to and including that check."""

    year: int
    looks: int
    planned: int
    false_alarm_bound: float
    """The most that the chance of a false `drift` among these checks can be."""
    exceeded: bool

    @classmethod
    def after(cls, checks: Sequence[DriftCheck]) -> Self:
        last = checks[-1]
        levels = [
            alarm_level(check.looks_per_year)
            for check in checks
            if check.time.year == last.time.year and check.p_value is not None
        ]
        spent = min(round(sum(levels), 9), 1)
        return cls(
            year=last.time.year,
            looks=len(levels),
            planned=last.looks_per_year,
            false_alarm_bound=spent,
            exceeded=spent > ALPHA,
        )


class DriftHistory:
    """One file a batch, so two reports made at once cannot lose each other's record."""

    def __init__(self, drift_folder: Path) -> None:
        self._folder = drift_folder / "looks"

    def all(self) -> list[DriftCheck]:
        """Oldest first."""
        return sorted(
            map(DriftCheck.load, self._folder.glob("*.json")), key=lambda check: check.time
        )

    def at(self, batch: str) -> DriftCheck | None:
        return DriftCheck.load(self._path(batch)) if self._path(batch).exists() else None

    def standing_plan(self) -> int:
        """The checks a year that the last check planned."""
        history = self.all()
        return history[-1].looks_per_year if history else LOOKS_PER_YEAR

    def record(self, check: DriftCheck) -> None:
        check.save(self._path(check.batch))

    def _path(self, batch: str) -> Path:
        return self._folder / f"{batch}.json"
