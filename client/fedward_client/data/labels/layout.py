"""Finds a sheet's header, and which column holds what."""

import re
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from fedward_client.data.labels.site_file import Column, SiteFile
from fedward_client.data.labels.table import Table, read_tables
from fedward_client.data.labels.vocabulary import Vocabulary, encoding_hint, fold, squeezed
from fedward_core.errors import InputError

NAMING: tuple[Column, ...] = ("file", "study_uid", "accession", "patient")
"""The columns that can say which files a row is about, the most exact first."""
CORNERS: tuple[Column, ...] = ("x0", "y0", "x1", "y1")
ALSO_SUBGROUPS: tuple[Column, ...] = ("view", "phase", "laterality", "reader", "date")
HEADER_WITHIN_ROWS = 30
SPELLINGS: dict[Column, tuple[str, ...]] = {
    "file": ("file", "filename", "filepath", "path", "folder"),
    "study_uid": ("studyuid", "studyinstanceuid"),
    "accession": ("accession", "accessionnumber", "accessionno"),
    "patient": ("patient", "patientid"),
    "label": ("label", "labels"),
    "device": ("device",),
    "frame": ("frame",),
    "mask": ("mask", "maskfile", "maskpath", "maskfilename"),
    "exam": ("exam", "examid"),
    "view": ("view",),
    "phase": ("phase",),
    "split": ("split",),
    "reader": ("reader",),
    "date": ("date", "studydate", "examdate"),
    "laterality": ("laterality", "side", "eye"),
    **{corner: (corner,) for corner in CORNERS},
}
_SIDE_WORDS = (("left", "right"), ("左", "右"), (r"\bos\b", "od"), (r"\bl\b", "r"))


class NoHeader(InputError):
    """A sheet is readable, but no row of it has the titles that fedward needs."""


@dataclass(frozen=True)
class SheetLayout:
    """Where a table's columns are. Its rows go on from below the header."""

    table: Table
    titles: list[str]
    places: dict[Column, int]
    findings: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """In a sheet with a column for each class: their places, and their classes."""

    def sides(self) -> dict[str, dict[Column, int]]:
        """The places for `L` and for `R` where columns come in such pairs, or else for ``."""
        folded = [re.sub("-", " ", fold(title)) for title in self.titles]
        left, right = dict(self.places), dict(self.places)
        for word, twin in _SIDE_WORDS:
            for place, title in enumerate(folded):
                if (mirrored := re.sub(word, twin, title)) != title and mirrored in folded:
                    pair = (place, folded.index(mirrored))
                    for column in (c for c, at in self.places.items() if at in pair):
                        left[column], right[column] = pair
        if all(left.get(column) == right.get(column) for column in ("file", "label")):
            return {"": self.places}
        label = folded[left["label"]] if "label" in left else ""
        if left.get("label") == right.get("label") and re.search("left|right|左|右", label):
            return {"": self.places}  # One side's label is not the other's.
        return {"L": left, "R": right}


def find_layout(
    path: Path, site: SiteFile, vocabulary: Vocabulary | None, labelled: bool
) -> SheetLayout:
    layouts, widest = [], list[str]()
    has_classes = not vocabulary or vocabulary.study.task == "classification"
    for table in read_tables(path, site.encoding):
        if site.worksheet and table.worksheet and fold(table.worksheet) != fold(site.worksheet):
            continue
        for _, titles in islice(table.rows, HEADER_WITHIN_ROWS):
            places = _places(path, titles, site)
            widest = max(widest, titles, key=len)
            if not places.keys() & NAMING:
                continue
            is_by_columns = has_classes and "label" not in places
            findings = _findings(titles, vocabulary) if vocabulary and is_by_columns else {}
            if "label" in places or findings or not (labelled and has_classes):
                layouts.append(SheetLayout(table, titles, places, findings))
                break
    if not layouts:
        seen = ", ".join(f"'{title[:40]}'" for title in widest[:12]) or "nothing"
        where = f"worksheet '{site.worksheet}' of {path}" if site.worksheet else path
        raise NoHeader(
            f"Found no header in {where}: it needs a 'label' column or one for every class, and "
            f"one of {', '.join(NAMING)}. Its widest row holds {seen}.",
            "Rename the columns, or give their names under 'columns' in the site file."
            + encoding_hint(seen),
        )
    with_labels = [layout for layout in layouts if "label" in layout.places or layout.findings]
    worksheets = [each.table.worksheet for each in with_labels if each.table.worksheet]
    if len(worksheets) > 1:
        raise InputError(
            f"Several worksheets of {path} hold labels: {', '.join(worksheets)}.",
            "Join them into one, or choose one with 'worksheet' in the site file.",
        )
    layout = max(with_labels or layouts, key=lambda layout: len(layout.places))
    missing = [
        f"no column '{title}', which the site file gives for '{column}'"
        for column, title in site.columns.items()
        if title and column not in layout.places and (labelled or column in (*NAMING, "exam"))
    ]
    if missing:
        raise InputError(
            f"{path} has {', and '.join(missing)}.",
            f"Its columns are {', '.join(layout.titles)}. Correct the site file.",
        )
    return layout


def _places(path: Path, titles: list[str], site: SiteFile) -> dict[Column, int]:
    found = [squeezed(title) for title in titles]
    claimed = {column: squeezed(title) for column, title in site.columns.items()}
    places = {}
    for column, usual in SPELLINGS.items():
        free = [spelling for spelling in usual if spelling not in claimed.values()]
        spellings = [claimed[column]] if column in claimed else free
        matching = [place for place, title in enumerate(found) if title and title in spellings]
        matching = [place for place in matching if found[place] == usual[0]] or matching
        if len(matching) > 1 and column not in ALSO_SUBGROUPS:
            twins = " and ".join(f"'{titles[place]}'" for place in matching[:5])
            raise InputError(
                f"{path} has more than one '{column}' column: {twins}.",
                "Rename the one that is not meant.",
            )
        if matching:
            places[column] = matching[0]
    return places


def _findings(titles: list[str], vocabulary: Vocabulary) -> dict[int, tuple[int, ...]]:
    """Nothing unless every class has a column, as one without would be absent everywhere."""
    found = {
        place: labels
        for place, title in enumerate(titles)
        if vocabulary.knows(title) and (labels := vocabulary.labels(title)) is not None
    }
    covered = {index for labels in found.values() for index in labels}
    return found if len(covered) == len(vocabulary.study.classes) else {}
