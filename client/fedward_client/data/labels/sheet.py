"""Finds a sheet's header, and reads each row below it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from fedward_client.data.decoded import Box
from fedward_client.data.labels.site_file import Column, SiteFile
from fedward_client.data.labels.table import Table, read_tables
from fedward_client.data.labels.vocabulary import BadRow, Labels, Vocabulary, encoding_hint, fold
from fedward_core.errors import InputError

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
    **{corner: (corner,) for corner in _CORNERS},
}
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
_NO_VALUE = ("na", "n/a", "nan", "null", "none", "-", "?", "unknown")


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


@dataclass(frozen=True)
class _Layout:
    table: Table
    titles: list[str]
    places: dict[Column, int]


def read_sheet(
    path: Path, site: SiteFile, vocabulary: Vocabulary, *, needs_labels: bool
) -> list[Row]:
    layout = _find_layout(path, site, needs_labels)
    rows = []
    for number, cells in layout.table.rows:
        if cells == layout.titles:  # Pasting two exports together repeats the header.
            continue
        label_place = layout.places.get("label", 0)
        if layout.table.worksheet is None and _hides_rows(cells, label_place, vocabulary):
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
        if column not in layout.places and (needs_labels or column != "label"):
            raise InputError(
                f"{path} has no column '{title}', which the site file gives for '{column}'.",
                f"Its columns are {', '.join(layout.titles)}. Correct the site file.",
            )
    return layout


def _places(path: Path, titles: list[str], site: SiteFile) -> dict[Column, int]:
    def squeezed(title: str) -> str:
        return re.sub(r"[ .#-]", "", fold(title))

    found = [squeezed(title) for title in titles]
    claimed = {column: squeezed(title) for column, title in site.columns.items()}
    places = {}
    for column, usual in _SPELLINGS.items():
        free = [spelling for spelling in usual if spelling not in claimed.values()]
        spellings = [claimed[column]] if column in claimed else free
        matching = [place for place, title in enumerate(found) if title in spellings]
        matching = [place for place in matching if found[place] == usual[0]] or matching
        if len(matching) > 1:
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


def _read_row(number: int, cells: list[str], layout: _Layout, vocabulary: Vocabulary) -> Row:
    padded = cells + [""] * (len(layout.titles) - len(cells))
    values = {column: _plain(padded[place]) for column, place in layout.places.items()}
    # A row whose file is blank must not spread its label over all its patient's files.
    filled = [column for column in NAMING[:-1] if values.get(column)]
    named_by = (filled or [column for column in NAMING if column in values])[0]
    name = values[named_by] or f"row {number}"
    try:
        if len(cells) > len(layout.titles) and layout.table.worksheet is None:
            raise BadRow(
                f"the row has {len(cells)} cells under {len(layout.titles)} titles",
                "Give every column a title, and put quotation marks round text with a separator.",
            )
        labels = vocabulary.labels(values.get("label", ""))
        if not values[named_by] and labels is not None:
            raise BadRow(f"the row's '{named_by}' is blank", "Fill it in, or delete the row.")
        patient = values.get("patient", "")
        for identifier in (name, patient):
            _refuse_lost_digits(identifier)
        return Row(
            number,
            name,
            named_by,
            labels,
            patient="" if patient.casefold() in _NO_VALUE else patient,
            device=values.get("device", ""),
            frame=_frame(values.get("frame", "")),
            box=_box([values.get(corner, "") for corner in _CORNERS]),
            columns={
                title: padded[place]
                for place, title in enumerate(layout.titles)
                if title and place not in layout.places.values()
            },
        )
    except BadRow as fault:
        return Row(number, name, named_by, fault=fault.with_traceback(None))


def _plain(cell: str) -> str:
    """Without the wrapping that exports add to stop Excel from reading an id as a number."""
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def _refuse_lost_digits(identifier: str) -> None:
    if _ROUNDED_NUMBER.fullmatch(identifier):
        raise BadRow(
            f"the id '{identifier}' was rounded by a spreadsheet, and its digits are lost",
            "Format the column as Text, and copy the ids in again from their source.",
        )
    if _SPREADSHEET_ERROR.fullmatch(identifier):
        raise BadRow(f"'{identifier}' is a formula's error, not an id", "Fill in the id.")


def _number(column: str, text: str) -> float | None:
    if not text or text.casefold() in _NO_VALUE:
        return None
    # `1,234` could be either of two numbers; `12,5` can only be one.
    if re.fullmatch(r"-?\d{1,9}(\.\d+|,(\d{1,2}|\d{4,}))?(e[+-]?\d{1,2})?", fold(text)):
        return float(fold(text).replace(",", "."))
    raise BadRow(f"{column} '{text[:40]}' is not a plain number", "Write it like 1234 or 12.5.")


def _frame(text: str) -> int | None:
    frame = _number("frame", text)
    if frame is not None and (frame < 0 or frame % 1):
        raise BadRow(f"frame '{text}' is not a whole number", "Frames count from 0.")
    return None if frame is None else int(frame)


def _box(texts: list[str]) -> Box | None:
    numbers = [_number(corner, text) for corner, text in zip(_CORNERS, texts, strict=True)]
    given = [number for number in numbers if number is not None]
    if not given:
        return None
    if len(given) < 4 or given[0] >= given[2] or given[1] >= given[3]:
        raise BadRow(
            f"the box ({', '.join(texts)}) is incomplete or has no area",
            "Give all of x0, y0, x1 and y1, with x0 below x1 and y0 below y1, or none of them.",
        )
    return Box(*given)
