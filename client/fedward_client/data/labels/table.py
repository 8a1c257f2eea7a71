"""Reads a CSV or XLSX file as rows of text, before anything is known about its columns."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit

from fedward_client.data.labels.vocabulary import NO_STORED_VALUE
from fedward_core.errors import InputError
from fedward_core.files import read_limited

MAX_BYTES = 64 * 2**20
MAX_UNPACKED_BYTES = 128 * 2**20
MAX_ROWS = 500_000
MAX_COLUMNS = 1000
MAX_CELLS = 10_000_000
MAX_LINE_LENGTH = 1_000_000

_ENCODINGS = ["utf-8", "gb2312", "cp1252", "gb18030"]
"""The first that fits is used, after any byte order mark. Statistical detectors misread sheets,
which hold little prose. Western text often passes for full GBK, but not for its common part."""
_EXCEL_ROWS = 2**20
_EXCEL_DIGITS = 15
_HIDDEN_ROW = rb'<(?:\w+:)?row (?=[^>]*\bhidden="(?:1|true)")[^>]*?\br="(\d+)"'
# A formula whose value is the empty text has the type "str".
_UNSTORED_FORMULA = (
    rb'<c (?![^>]*\bt="str")[^>]*?\br="([A-Z]{1,3})(\d+)"[^>]*>\s*'
    rb"<f\b[^<]*(?:</f>)?\s*(?:<v\s*/>|<v></v>)?\s*</c>"
)
_KEEP_LESS = "Keep only this study's rows and the columns that it needs."
_SAVE_AGAIN = "Open it in a spreadsheet program, and save it as CSV UTF-8 or XLSX."

Rows = Iterator[tuple[int, list[str]]]
"""Each row that is not empty, with its number as a spreadsheet shows it."""


@dataclass(frozen=True)
class Table:
    """A worksheet, or a text file split at one separator."""

    rows: Rows
    worksheet: str | None = None
    hidden: set[int] = field(default_factory=set)
    """The numbers of the rows that a worksheet hides. Known once the first row has been read."""


def read_tables(path: Path, encoding: str | None) -> list[Table]:
    """Each worksheet of a workbook, or a text file as each separator would split it."""
    content = read_limited(path, "sheet", MAX_BYTES, _KEEP_LESS)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old XLS workbook, or has a password.", _SAVE_AGAIN)
    if content.startswith(b"PK\x03\x04"):
        return _worksheets(path, content)
    if content.count(b"\n") > _EXCEL_ROWS:
        raise _too_large(path, f"{MAX_ROWS:,} rows")
    text = UnicodeDammit(
        content, user_encodings=[encoding] if encoding else _ENCODINGS
    ).unicode_markup
    if text is None:
        raise InputError(f"{path} is not text in an encoding that fedward knows.", _SAVE_AGAIN)
    return [Table(_bounded(path, _split(path, text, mark))) for mark in ",;\t|"]


def _lines(path: Path, text: str) -> Iterator[str]:
    """Some exports end a line with two carriage returns; that is still one row."""
    for line in re.finditer(r"[^\r\n]*+(?:\r{0,2}\n|\r|\Z)", text):
        if line.end() - line.start() > MAX_LINE_LENGTH:
            raise _too_large(path, f"{MAX_LINE_LENGTH:,} characters in one line")
        yield line.group()


def _split(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    reader = csv.reader(_lines(path, text), delimiter=separator, skipinitialspace=True)
    try:
        yield from reader
    except csv.Error as error:
        raise InputError(
            f"{path}, line {reader.line_num}: {error}.",
            f"Look above that line for a quotation mark that is never closed. {_SAVE_AGAIN}",
        ) from error


def _bounded(path: Path, rows: Iterable[list[str]]) -> Rows:
    filled = cells = 0
    for number, row in enumerate(rows, 1):
        while row and not row[-1].strip():
            row.pop()
        filled += bool(row)
        cells += len(row)
        if filled > MAX_ROWS or number > _EXCEL_ROWS:
            raise _too_large(path, f"{MAX_ROWS:,} rows")
        if len(row) > MAX_COLUMNS or cells > MAX_CELLS:
            raise _too_large(path, f"{MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells")
        if row:
            yield number, [cell.strip().strip("\ufeff\u200b\x1a\0") for cell in row]


def _too_large(path: Path, limit: str) -> InputError:
    return InputError(f"The sheet {path} is too large: over {limit}.", _KEEP_LESS)


def _worksheets(path: Path, content: bytes) -> list[Table]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise _too_large(path, f"{MAX_UNPACKED_BYTES // 2**20} MiB unpacked")
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its ZIP and XML readers raise.
        raise _damaged(path, error) from error
    tables = []
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            hidden: set[int] = set()
            rows = _bounded(path, _worksheet_rows(path, sheet, hidden))
            tables.append(Table(rows, sheet.title, hidden))
    return tables


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is not a readable XLSX workbook ({error}).", _SAVE_AGAIN)


def _worksheet_rows(path: Path, sheet: Any, hidden: set[int]) -> Iterator[list[str]]:
    try:
        # Only a workbook that is loaded whole, at 50 times its size, offers these publicly.
        with sheet._get_source() as source:
            xml = source.read()
        merged, unstored = _merged_downwards(xml), _unstored_formulas(xml)
        hidden.update(map(int, re.findall(_HIDDEN_ROW, xml)))
        carried: dict[int, tuple[int, str]] = {}
        # The size that a workbook states is often wrong, and openpyxl would cut rows to it.
        sheet.reset_dimensions()
        for number, cells in enumerate(sheet.iter_rows(), 1):
            row = [_shown(cell) for cell in cells[: MAX_COLUMNS + 1]]
            for column in unstored.get(number, ()):
                row[column : column + 1] = [NO_STORED_VALUE]
            for column, last in merged.get(number, ()):
                carried[column] = last, "".join(row[column : column + 1])
            for column, (last, text) in carried.items() if any(row) else ():
                if number <= last:
                    row += [""] * (column + 1 - len(row))
                    row[column] = text
            yield row
    except Exception as error:
        raise _damaged(path, error) from error


def _merged_downwards(xml: bytes) -> dict[int, list[tuple[int, int]]]:
    """By first row, the column and last row of merged cells, whose text is stored only once."""
    from openpyxl.utils import column_index_from_string

    ranges = re.findall(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"', xml)
    merged: dict[int, list[tuple[int, int]]] = {}
    for letters, first, last in ranges:
        column = column_index_from_string(letters.decode()) - 1
        merged.setdefault(int(first), []).append((column, int(last)))
    return merged


def _unstored_formulas(xml: bytes) -> dict[int, list[int]]:
    """By row, the columns of formulas that a script wrote and no spreadsheet has worked out."""
    from openpyxl.utils import column_index_from_string

    found: dict[int, list[int]] = {}
    for letters, row in re.findall(_UNSTORED_FORMULA, xml):
        found.setdefault(int(row), []).append(column_index_from_string(letters.decode()) - 1)
    return found


def _shown(cell: Any) -> str:
    """A cell's text. Ids that Excel took for numbers keep the digits that it still has."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1:
        return str(value)
    if abs(value) >= 10**_EXCEL_DIGITS:
        return f"{value:.{_EXCEL_DIGITS - 1}E}"
    return _formatted(str(int(value)), cell.number_format)


def _formatted(digits: str, number_format: str) -> str:
    """A whole number under a format of places and fixed text, as `"P"00000` shows `P01234`."""
    parts = re.findall(r'"[^"]*"|\\.|.', number_format)
    places = [n for n, part in enumerate(parts) if part in "0#"]
    if not places or any(len(part) == 1 and part not in "0#-/() " for part in parts):
        return digits
    shown = [part.strip('"') if part[0] == '"' else part[-1] for part in parts]
    for place in reversed(places):
        taken = digits if place == places[0] else digits[-1:]
        shown[place], digits = taken or parts[place].strip("#"), digits.removesuffix(taken)
    return "".join(shown)
