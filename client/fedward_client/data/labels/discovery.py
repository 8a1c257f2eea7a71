"""Looks into tables that no site file describes, for the columns that name a folder's files."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fedward_client.data.labels.layout import HEADER_WITHIN_ROWS
from fedward_client.data.labels.matching import Matcher
from fedward_client.data.labels.sheet import Row
from fedward_client.data.labels.table import Table, read_tables
from fedward_client.data.labels.vocabulary import BadRow
from fedward_core.errors import InputError

_SUFFIXES = (".csv", ".tsv", ".xlsx")
_MAX_TABLES = 20
_TRIED_ROWS = 50


@dataclass(frozen=True)
class LikelySheet:
    """A table with a column whose values name files of the folder."""

    path: Path
    columns: dict[str, list[str]]
    """Each title, and the cells below it."""
    naming: list[str]
    """The titles of the columns that name files."""


def tables_among(files: Iterable[str]) -> list[str]:
    """The shallowest first."""
    found = (file for file in files if file.casefold().endswith(_SUFFIXES))
    return sorted(found, key=lambda file: (file.count("/"), file))[:_MAX_TABLES]


def likely_sheets(
    paths: Iterable[Path], matcher: Matcher, encoding: str | None
) -> Iterator[LikelySheet]:
    for path in paths:
        found = []
        with suppress(InputError):
            for table in read_tables(path, encoding):
                columns = _columns(table)
                naming = [title for title, cells in columns.items() if _name_files(cells, matcher)]
                if naming and len(columns) > 1:
                    found.append(LikelySheet(path, columns, naming))
        if found:
            yield max(found, key=lambda sheet: len(sheet.columns))


def _columns(table: Table) -> dict[str, list[str]]:
    """The header is the first of the widest rows near the top."""
    top = [row for _, row in islice(table.rows, HEADER_WITHIN_ROWS)]
    titles = max(top, key=len, default=[])
    if len(titles) < 2:
        return {}
    body = [*top[top.index(titles) + 1 :], *(row for _, row in table.rows)]
    return {
        title: ["".join(row[place : place + 1]) for row in body]
        for place, title in enumerate(titles)
        if title
    }


def _name_files(cells: list[str], matcher: Matcher) -> bool:
    """A column of a few words, even if they are folders' names, holds labels or splits."""
    names = [cell for cell in dict.fromkeys(cells) if cell]
    if not names or len(names) < min(len(cells) / 2, 20):
        return False
    tried, found = names[:: max(1, len(names) // _TRIED_ROWS)], 0
    for name in tried:
        with suppress(BadRow):
            found += bool(matcher.match(Row(None, name)))
    return 2 * found >= len(tried)
