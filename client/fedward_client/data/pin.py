"""Fixes the files and rows that an approval covers, so that an export may go on growing."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from fedward_client.data.labels.sheet import Row
from fedward_core.files import encodable, sha256
from fedward_core.records import NumerousRecord, Record
from fedward_core.study.splits import Split

PIN_FILE = "pin.json"


class PinnedFile(NumerousRecord):
    """One example as it was approved."""

    content: str
    """SHA-256 of the file."""
    said: str
    """SHA-256 of what the sheet and the folder say about it."""
    labelled: bool
    split: Split | None = None
    """Only where a simulation has assigned one."""


class Pin(Record):
    """A folder as it was approved. Later readings see nothing that has been added since."""

    format: Literal[1] = 1
    examples: dict[str, PinnedFile] = Field(default_factory=dict)
    others: frozenset[str] = frozenset()
    """The files that were skipped. Masks are among them."""
    rows: frozenset[str] = frozenset()
    """As `row_key` gives them."""

    def holds(self, file: str) -> bool:
        return encodable(file) in self.examples or encodable(file) in self.others

    def rows_among(self, rows: Iterable[Row]) -> list[Row]:
        """A label that has been filled in since is an addition too, and is taken out again."""
        kept = []
        for row in rows:
            blank = replace(row, labels=None, value=None)
            kept += [
                each for each in (row, blank, replace(blank, mask="")) if row_key(each) in self.rows
            ][:1]
        return kept


def row_key(row: Row) -> str:
    """The same wherever the row stands in its sheet, and whatever its other columns hold."""
    said = vars(row) | dict.fromkeys(("number", "columns", "fault", "sheet"))
    return sha256(json.dumps([said, bool(row.fault)], default=str).encode())[:24]


def read_pin(study_folder: Path) -> Pin | None:
    """None for an approval that pinned nothing, as those of version 0.1.0."""
    path = study_folder / PIN_FILE
    return Pin.load(path) if path.exists() else None


def save_pin(study_folder: Path, pin: Pin) -> None:
    pin.save(study_folder / PIN_FILE, private=True)
