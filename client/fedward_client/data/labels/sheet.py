"""Reads each row below a sheet's header."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Literal

from fedward_client.data.decoded import Box
from fedward_client.data.labels import cells
from fedward_client.data.labels.layout import (
    ALSO_SUBGROUPS,
    CORNERS,
    NAMING,
    SheetLayout,
    find_layout,
)
from fedward_client.data.labels.placeholders import real_id
from fedward_client.data.labels.site_file import Column, SiteFile
from fedward_client.data.labels.vocabulary import BadRow, ClassIndices, Vocabulary, refuse_formula
from fedward_core.errors import InputError
from fedward_core.study.splits import Split

Purpose = Literal["study", "drift", "prediction"]

SHEET_NAMES = ("labels.csv", "labels.xlsx", "labels.tsv", "labels.xls")
_UNREAD: dict[Purpose, tuple[Column, ...]] = {
    "study": (),
    "drift": ("split", "reader"),
    "prediction": ("split", "reader", "label", "frame", *CORNERS),
}


@dataclass(frozen=True)
class Row:
    """What a site says about some files: a row of its sheet, or a class folder."""

    number: int | None
    name: str
    named_by: Column = "file"
    labels: ClassIndices = None
    patient: str = ""
    device: str = ""
    frame: int | None = None
    box: Box | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    fault: BadRow | None = None
    mask: str = ""
    exam: str = ""
    view: str = ""
    phase: str = ""
    side: str = ""
    """`L` or `R`, if the row is about one side."""
    split: Split | None = None
    reader: ClassIndices = None
    day: date | None = None
    value: float | None = None
    """Under regression, the target."""
    sheet: str = ""
    """With `number`, it tells one row from another."""


def read_sheet(
    path: Path, site: SiteFile, vocabulary: Vocabulary | None, purpose: Purpose
) -> list[Row]:
    """A row with columns for the left and for the right gives two, under one number."""
    layout = find_layout(path, site, vocabulary, labelled=purpose == "study")
    # Pasting two exports together repeats the header.
    body = [(number, row) for number, row in layout.table.rows if row != layout.titles]
    dated = purpose == "study" and vocabulary and vocabulary.study.test_from
    unread = (*_UNREAD[purpose], *(() if dated else ("date",)))
    at = layout.places.get("date", 0)
    day_first = cells.day_comes_first("".join(row[at : at + 1]) for _, row in body if dated)
    readers = [
        _RowReader(
            layout,
            {column: place for column, place in places.items() if column not in unread},
            site,
            vocabulary,
            side,
            day_first,
        )
        for side, places in layout.sides().items()
    ]
    rows = []
    for number, row in body:
        if vocabulary and layout.table.worksheet is None and _hides_rows(row, layout, vocabulary):
            raise InputError(
                f"{path}, row {number}: a quotation mark is never closed, and hides later rows.",
                "Close it or take it out.",
            )
        hidden = number in layout.table.hidden and site.hidden_rows != "read"
        if hidden and site.hidden_rows == "skip":
            continue
        read = [reader.row(number, row, hidden and purpose != "prediction") for reader in readers]
        filled = [each for each in read if each.fault or each.name != f"row {number}"]
        rows += [replace(each, sheet=str(path)) for each in filled or read[:1]]
    return rows


def _hides_rows(row: list[str], layout: SheetLayout, vocabulary: Vocabulary) -> bool:
    """A stray quotation mark turns the rows below it into one cell, and their labels vanish."""
    place = layout.places.get("label", 0)
    later_lines = (line for cell in row for line in cell.splitlines()[1:])
    for fields in (re.split(r"[,;\t]", line) for line in later_lines):
        word = fields[place].strip('" ') if len(fields) > max(place, 1) else ""
        if word and vocabulary.knows(word.partition("|")[0]):
            return True
        if layout.findings and len(fields) == len(layout.titles):
            return True
    return False


@dataclass(frozen=True)
class _RowReader:
    layout: SheetLayout
    places: Mapping[Column, int]
    site: SiteFile
    vocabulary: Vocabulary | None
    side: str
    day_first: bool | None

    def row(self, number: int, row: list[str], hidden: bool) -> Row:
        titles = self.layout.titles
        padded = row + [""] * (len(titles) - len(row))
        values = {column: _plain(padded[place]) for column, place in self.places.items()}
        # A row whose file is blank must not spread its label over all its patient's files.
        filled = [column for column in NAMING[:-1] if values.get(column)]
        named_by = (filled or [column for column in NAMING if column in values])[0]
        mask = "" if cells.is_blank(values.get("mask", "")) else values["mask"]
        named = Row(number, values[named_by] or f"row {number}", named_by, mask=mask)
        try:
            if hidden:
                raise BadRow(
                    "the row is hidden, so it may or may not be meant",
                    "Show or delete it, or put `hidden_rows: read` or `skip` in the site file.",
                )
            if len(row) > len(titles) and self.layout.table.worksheet is None:
                raise BadRow(
                    f"the row has {len(row)} cells under {len(titles)} titles",
                    "Give every column a title, and put quotation marks round text with a "
                    "separator.",
                )
            return self._filled_in(named, values, padded)
        except BadRow as fault:
            patient = real_id(values.get("patient", ""))
            return replace(named, patient=patient, fault=fault.with_traceback(None))

    def _filled_in(self, row: Row, values: Mapping[Column, str], padded: list[str]) -> Row:
        def cell(column: Column) -> str:
            return values.get(column, "")

        for column in values.keys() - ALSO_SUBGROUPS:
            refuse_formula(values[column])
        labels = self._labels(cell("label"), padded)
        if not cell(row.named_by) and labels is not None:
            raise BadRow(f"the row's '{row.named_by}' is blank", "Fill it in, or delete the row.")
        for identifier in (row.name, cell("patient"), cell("exam")):
            cells.refuse_lost_digits(identifier)
        taken = {at for column, at in self.layout.places.items() if column not in ALSO_SUBGROUPS}
        taken |= {*self.layout.findings, self.places.get("file", -1), self.places.get("label", -1)}
        return replace(
            row,
            labels=labels,
            patient=real_id(cell("patient")),
            device=cell("device"),
            frame=cells.frame(cell("frame")),
            box=cells.box([cell(corner) for corner in CORNERS]),
            columns={
                title: padded[place]
                for place, title in enumerate(self.layout.titles)
                if title and place not in taken
            },
            exam=real_id(cell("exam")),
            view=cells.view(cell("view")),
            phase=cells.phase(cell("phase")),
            side=self.side or cells.side(cell("laterality")),
            split=cells.split(cell("split")),
            reader=self._reader_call(cell("reader")),
            day=cells.day(cell("date"), self.day_first),
        )

    def _labels(self, label: str, padded: list[str]) -> ClassIndices:
        vocabulary, columns = self.vocabulary, self.layout.findings
        if not vocabulary or not columns:
            return vocabulary.labels(label) if vocabulary else None
        if not any(padded[place] for place in columns) and not cells.maps_blank(self.site.findings):
            return None
        said = {
            place: cells.finding(self.layout.titles[place], padded[place], self.site.findings)
            for place in columns
            if columns[place]
        }
        if "unlabelled" in said.values():
            return None
        present = {index for at in said if said[at] == "present" for index in columns[at]}
        if len(present) != 1 and not vocabulary.multi_label:
            raise BadRow(f"the row marks {len(present)} classes", "This study takes one a row.")
        return tuple(sorted(present))

    def _reader_call(self, text: str) -> ClassIndices:
        """None for a word that is no class: some sheets hold the reader's name there."""
        with suppress(BadRow):
            return self.vocabulary.labels(text) if text and self.vocabulary else None
        return None


def _plain(cell: str) -> str:
    """Without the wrapping that exports add to stop Excel from reading an id as a number."""
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell
