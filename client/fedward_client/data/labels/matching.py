"""Finds the files that a row names. It never guesses: a doubtful name is the row's fault."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath

from fedward_client.data.decoded import Reading
from fedward_client.data.labels import cells
from fedward_client.data.labels.layout import NAMING
from fedward_client.data.labels.sheet import Row
from fedward_client.data.labels.vocabulary import BadRow, encoding_hint

_MISSTATED = ("utf-8", "gb18030", "big5", "shift_jis", "euc_kr", "cp1250", "cp1251")
_WORDS = {"study_uid": "study UID", "accession": "accession number", "patient": "patient id"}


@dataclass(frozen=True)
class Match:
    """The files that one row is about."""

    files: list[str]
    direct: bool
    """The row names the file itself, rather than a folder or an id that covers it."""


def path_key(name: str) -> str:
    """The same for one path as Windows, macOS and Linux would write it."""
    parts = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


def with_parents(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(len(parts), 0, -1)]


def id_forms(name: str) -> list[str]:
    """An id, and how it reads from a DICOM file that states Latin-1 for another character set."""
    forms = [name]
    for encoding in () if name.isascii() else _MISSTATED:
        with suppress(UnicodeError):
            forms.append(name.encode(encoding).decode("latin-1").strip())
    return [form.casefold() for form in forms]


def side_of(file: str, reading: Reading) -> str:
    """`L` or `R` by DICOM, or else by a word in the file's name."""
    if stated := reading.header.laterality:
        return cells.side(stated)
    found = set(map(cells.side, re.findall(r"[^\W\d_]+", file.rpartition("/")[2]))) - {""}
    return found.pop() if len(found) == 1 else ""


class Exclusions:
    """What the site file lists under `exclude`: paths, what rows name, and patterns with `*`."""

    def __init__(self, names: Iterable[str]) -> None:
        self._keys = frozenset(map(path_key, names))
        self._patterns = [key for key in self._keys if "*" in key or "?" in key]

    def covering(self, name: str) -> set[str]:
        """Those that leave out the name, or a folder above it."""
        if not self._keys:
            return set()
        paths = with_parents(path_key(name))
        matching = (p for p in self._patterns if any(PurePosixPath(a).match(p) for a in paths))
        return {*matching, *self._keys.intersection(paths)}

    def idle(self, names: Iterable[str]) -> list[str]:
        return sorted(self._keys.difference(*map(self.covering, names if self._keys else ())))


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return dict(groups)


class Matcher:
    """Finds files by path or DICOM id. A sheet of exact paths builds none of its indices."""

    def __init__(
        self,
        folder: Path,
        readings: Mapping[str, Reading],
        no_rival: Callable[[str], bool] = lambda file: False,
    ) -> None:
        """A name that fits several files means the one for which `no_rival` is false."""
        self._no_rival = no_rival
        self._folder_name = path_key(folder.resolve().name)
        self._readings = readings

    def match(self, row: Row) -> Match:
        if row.named_by == "file" and row.name in self._readings:
            return Match([row.name], direct=True)
        columns = NAMING[1:] if row.named_by == "file" else (row.named_by,)
        meanings = {
            f"the {_WORDS[column]} of": Match(files, direct=False)
            for column in columns
            if (files := next(filter(None, map(self._by_id[column].get, id_forms(row.name))), None))
        }
        if row.named_by == "file" and (path := self.path(row.name)):
            direct = path in self._readings
            meanings = {"the path of": Match(self._under[path], direct), **meanings}
        if not meanings:
            raise self._not_found(row)
        (first_meaning, first), *others = meanings.items()
        for meaning, other in others:
            if strangers := set(other.files) - set(first.files):
                raise BadRow(
                    f"ambiguous: it is {first_meaning} {first.files[0]}, "
                    f"but also {meaning} {min(strangers)}",
                    "Put ids in a column of their own: accession, study_uid or patient.",
                )
        headers = [self._readings[file].header for file in first.files]
        patients = max(
            ({h.patient for h in headers} - {""}, {h.issuer for h in headers} - {""}), key=len
        )
        if first_meaning != "the path of" and len(patients) > 1:
            raise BadRow(
                f"ambiguous: it is {first_meaning} files of {len(patients)} different patients",
                "Name the files or their folder instead.",
            )
        return first if first.direct or not row.side else self._of_side(first, row.side)

    def _of_side(self, match: Match, side: str) -> Match:
        sides = {file: side_of(file, self._readings[file]) for file in match.files}
        if files := [file for file in match.files if sides[file] in (side, "")]:
            return Match(files, direct=False)
        raise BadRow(
            f"it is about side {side}, and its files are all of the other side",
            "Correct the side, or add the missing image.",
        )

    def path(self, name: str) -> str | None:
        """The one file or folder that the name stands for."""
        if (exact := name.replace("\\", "/")) in self._under:
            return exact
        key = path_key(name)
        # A path from another machine matches by its end. A relative one must match whole, or
        # a missing `benign/1.png` would give its label to some other `1.png`.
        from_outside = PureWindowsPath(name).anchor or key.startswith(("../", "~/"))
        keys = _endings(key) if from_outside else [key, key.removeprefix(f"{self._folder_name}/")]
        found = next((self._by_key[key] for key in keys if key in self._by_key), None)
        found = found or self._by_ending.get(key, [])
        # A public data set's paths begin with the folder that it was packed in.
        top, _, rest = key.partition("/")
        if not found and "/" in rest and top not in self._by_ending:
            found = self._by_key.get(rest, [])
        if len(found) > 1:
            found = [p for p in found if not all(map(self._no_rival, self._under[p]))] or found
        if len(found) > 1:
            raise BadRow(
                f"ambiguous: it could be {found[0]} or {found[1]}",
                "Give the whole path from the data folder.",
            )
        return found[0] if found else None

    def _not_found(self, row: Row) -> BadRow:
        what = _WORDS.get(row.named_by, "name or DICOM id")
        reason = f"not found: no file has this {what}"
        if longer := self._by_bare_number.get(row.name.lstrip("0")):
            return BadRow(
                f"{reason}, though there is a '{longer[0]}': leading zeros may have been lost",
                "Format the column as Text, and copy the ids in again from their source.",
            )
        remedy = "Add the missing file to the folder, or correct the row."
        return BadRow(reason, remedy + encoding_hint(row.name))

    @cached_property
    def _under(self) -> dict[str, list[str]]:
        return _grouped((path, file) for file in self._readings for path in with_parents(file))

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        return _grouped((path_key(path), path) for path in self._under)

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """For names that leave out the leading folders, the suffix, or both."""
        return _grouped(
            (name, path)
            for path in self._under
            for ending in _endings(path_key(path))
            for name in {ending, self._without_suffix(path, ending)}
        )

    def _without_suffix(self, path: str, ending: str) -> str:
        stem, _, suffix = ending.replace(".nii.gz", ".nii").rpartition(".")
        reading = self._readings.get(path)
        # The last part of a UID is no suffix, and `1.txt` beside `1.png` is no rival to it.
        is_picture = reading is not None and not getattr(reading, "harmless", False)
        return stem if stem and is_picture and not suffix.isdigit() else ending

    @cached_property
    def _by_id(self) -> dict[str, dict[str, list[str]]]:
        return {
            column: _grouped(
                (identifier.casefold(), file)
                for file, reading in self._readings.items()
                if (identifier := getattr(reading.header, column))
            )
            for column in _WORDS
        }

    @cached_property
    def _by_bare_number(self) -> dict[str, list[str]]:
        names = [*self._by_ending, *self._by_id["accession"], *self._by_id["patient"]]
        return _grouped((name.lstrip("0"), name) for name in names if name.isdigit())
