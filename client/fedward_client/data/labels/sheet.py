"""Finds a sheet's header, and reads each row below it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Literal

from fedward_client.data.decoded import Box
from fedward_client.data.labels import cells as cells_
from fedward_client.data.labels.placeholders import real_id
from fedward_client.data.labels.site_file import Column, SiteFile
from fedward_client.data.labels.table import Table, read_tables
from fedward_client.data.labels.vocabulary import (
    BadRow,
    Labels,
    Vocabulary,
    encoding_hint,
    fold,
    squeezed,
)
from fedward_core.errors import InputError
from fedward_core.study.splits import Split

Purpose = Literal["study", "drift", "prediction"]

SHEET_NAMES = ("labels.csv", "labels.xlsx", "labels.tsv", "labels.xls")
NAMING: tuple[Column, ...] = ("file", "study_uid", "accession", "patient")
"""The columns that can say which files a row is about, the most exact first."""
_CORNERS: tuple[Column, ...] = ("x0", "y0", "x1", "y1")
_HEADER_WITHIN_ROWS = 30
_SPELLINGS: dict[Column, tuple[str, ...]] = {
    "file": ("file", "filename", "filepath", "path", "folder"),
    "study_uid": ("studyuid", "studyinstanceuid"),
    "accession": ("accession", "accessionnumber", "accessionno"),
    "patient": ("patient", "patientid"),
    "label": ("label", "labels"),
    "device": ("device",),
    "frame": ("frame",),
    "mask": ("mask", "maskfile", "maskpath", "maskfilename"),
    "exam": ("exam", "examid", "examination"),
    "view": ("view",),
    "phase": ("phase",),
    "split": ("split",),
    "reader": ("reader",),
    "date": ("date", "studydate", "examdate"),
    "laterality": ("laterality", "side", "eye"),
    **{corner: (corner,) for corner in _CORNERS},
}
_ALSO_SUBGROUPS: tuple[Column, ...] = ("view", "phase", "laterality", "reader", "date")


@dataclass(frozen=True)
class Row:
    """What a site says about some files: a row of its sheet, or a class folder."""

    number: int | None
    name: str
    named_by: Column = "file"
    labels: Labels = None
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
    split: Split | None = None
    reader: Labels = None
    day: date | None = None


@dataclass(frozen=True)
class _Layout:
    table: Table
    titles: list[str]
    places: dict[Column, int]
    day_first: bool | None = None


def read_sheet(
    path: Path, site: SiteFile, vocabulary: Vocabulary | None, purpose: Purpose
) -> list[Row]:
    """Without a vocabulary, labels are not read."""
    layout = _find_layout(path, site, purpose == "study")
    body = list(layout.table.rows)
    unread: list[Column] = [] if purpose == "study" else ["split", "reader"]
    if not vocabulary:
        unread += ["label", "frame", *_CORNERS]
    if purpose != "study" or not (vocabulary and vocabulary.study.test_from):
        unread.append("date")
    for column in unread:
        layout.places.pop(column, None)
    if "date" in layout.places:
        dates = ("".join(row[layout.places["date"] :][:1]) for _, row in body)
        layout = replace(layout, day_first=cells_.day_comes_first(dates))
    rows = []
    for number, cells in body:
        if cells == layout.titles:  # Pasting two exports together repeats the header.
            continue
        label_place = layout.places.get("label", 0)
        if (
            layout.table.worksheet is None
            and vocabulary
            and _hides_rows(cells, label_place, vocabulary)
        ):
            raise InputError(
                f"{path}, row {number}: a quotation mark is never closed, and hides later rows.",
                "Close it or take it out.",
            )
        rows.append(_read_row(number, cells, layout, vocabulary))
    return rows


def _find_layout(path: Path, site: SiteFile, needs_labels: bool) -> _Layout:
    layouts, widest = [], list[str]()
    for table in read_tables(path, site.encoding):
        if site.worksheet and table.worksheet and fold(table.worksheet) != fold(site.worksheet):
            continue
        for _, titles in islice(table.rows, _HEADER_WITHIN_ROWS):
            places = _places(path, titles, site)
            widest = max(widest, titles, key=len)
            if places.keys() & NAMING and ("label" in places or not needs_labels):
                layouts.append(_Layout(table, titles, places))
                break
    if not layouts:
        seen = ", ".join(f"'{title[:40]}'" for title in widest[:12]) or "nothing"
        where = f"worksheet '{site.worksheet}' of {path}" if site.worksheet else path
        raise InputError(
            f"Found no header in {where}: it needs a 'label' column, and one of "
            f"{', '.join(NAMING)}. Its widest row holds {seen}.",
            "Rename the columns, or give their names under 'columns' in the site file."
            + encoding_hint(seen),
        )
    worksheets = [layout.table.worksheet for layout in layouts if layout.table.worksheet]
    if len(worksheets) > 1:
        raise InputError(
            f"Several worksheets of {path} hold labels: {', '.join(worksheets)}.",
            "Join them into one, or choose one with 'worksheet' in the site file.",
        )
    layout = max(layouts, key=lambda layout: len(layout.places))
    for column, title in site.columns.items():
        if title and column not in layout.places and (needs_labels or column != "label"):
            raise InputError(
                f"{path} has no column '{title}', which the site file gives for '{column}'.",
                f"Its columns are {', '.join(layout.titles)}. Correct the site file.",
            )
    return layout


def _places(path: Path, titles: list[str], site: SiteFile) -> dict[Column, int]:
    found = [squeezed(title) for title in titles]
    claimed = {column: squeezed(title) for column, title in site.columns.items()}
    places = {}
    for column, usual in _SPELLINGS.items():
        free = [spelling for spelling in usual if spelling not in claimed.values()]
        spellings = [claimed[column] or None] if column in claimed else free
        matching = [place for place, title in enumerate(found) if title in spellings]
        matching = [place for place in matching if found[place] == usual[0]] or matching
        if len(matching) > 1 and column not in _ALSO_SUBGROUPS:
            twins = " and ".join(f"'{titles[place]}'" for place in matching[:5])
            raise InputError(
                f"{path} has more than one '{column}' column: {twins}.",
                "Rename the one that is not meant.",
            )
        if matching:
            places[column] = matching[0]
    return places


def _hides_rows(cells: list[str], label_place: int, vocabulary: Vocabulary) -> bool:
    """A stray quotation mark turns the rows below it into one cell, and their labels vanish."""
    later_lines = (line for cell in cells for line in cell.splitlines()[1:])
    for fields in (re.split(r"[,;\t]", line) for line in later_lines):
        word = fields[label_place].strip('" ') if len(fields) > max(label_place, 1) else ""
        if word and vocabulary.knows(word.partition("|")[0]):
            return True
    return False


def _read_row(number: int, cells: list[str], layout: _Layout, vocabulary: Vocabulary | None) -> Row:
    padded = cells + [""] * (len(layout.titles) - len(cells))
    values = {column: _plain(padded[place]) for column, place in layout.places.items()}
    # A row whose file is blank must not spread its label over all its patient's files.
    filled = [column for column in NAMING[:-1] if values.get(column)]
    named_by = (filled or [column for column in NAMING if column in values])[0]
    name = values[named_by] or f"row {number}"
    mask = "" if cells_.is_blank(values.get("mask", "")) else values["mask"]
    taken = {place for column, place in layout.places.items() if column not in _ALSO_SUBGROUPS}
    try:
        if len(cells) > len(layout.titles) and layout.table.worksheet is None:
            raise BadRow(
                f"the row has {len(cells)} cells under {len(layout.titles)} titles",
                "Give every column a title, and put quotation marks round text with a separator.",
            )
        labels = vocabulary.labels(values.get("label", "")) if vocabulary else None
        if not values[named_by] and labels is not None:
            raise BadRow(f"the row's '{named_by}' is blank", "Fill it in, or delete the row.")
        patient = values.get("patient", "")
        for identifier in (name, patient):
            cells_.refuse_lost_digits(identifier)
        return Row(
            number,
            name,
            named_by,
            labels,
            patient=real_id(patient),
            device=values.get("device", ""),
            frame=cells_.frame(values.get("frame", "")),
            box=cells_.box([values.get(corner, "") for corner in _CORNERS]),
            columns={
                title: padded[place]
                for place, title in enumerate(layout.titles)
                if title and place not in taken
            },
            mask=mask,
            exam=real_id(values.get("exam", "")),
            view=cells_.view(values.get("view", "")),
            phase=cells_.phase(values.get("phase", "")),
            side=cells_.side(values.get("laterality", "")),
            split=cells_.split(values.get("split", "")),
            reader=_reader_call(values.get("reader", ""), vocabulary),
            day=cells_.day(values.get("date", ""), layout.day_first),
        )
    except BadRow as fault:
        return Row(number, name, named_by, fault=fault.with_traceback(None), mask=mask)


def _reader_call(text: str, vocabulary: Vocabulary | None) -> Labels:
    """None for a word that is no class: some sheets hold the reader's name there."""
    with suppress(BadRow):
        return vocabulary.labels(text) if vocabulary else None
    return None


def _plain(cell: str) -> str:
    """Without the wrapping that exports add to stop Excel from reading an id as a number."""
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell
