"""The files to predict for, and whose each is. Labels play no part.

A patient is answered from all their files or not at all, so whatever a sheet lists for them and
gives no image is reported under their name.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedward_client.data.dataset import Dataset, Example, Owner, Skipped
from fedward_client.data.decoded import MASK, DecodedImage, DecodeFailure, Header, Reading
from fedward_client.data.labels.identity import (
    FileIdentity,
    name_patients,
    patient_in_path,
    stand_in,
)
from fedward_client.data.labels.matching import Matcher, id_forms, side_of
from fedward_client.data.labels.outlines import mask_files
from fedward_client.data.labels.relevance import A_MASK, is_named_as_mask, why_irrelevant
from fedward_client.data.labels.sheet import Row
from fedward_client.data.labels.vocabulary import BadRow
from fedward_client.data.reading.reader import Reader
from fedward_client.data.scan_folder import Export
from fedward_core.errors import InputError
from fedward_core.study.modality import Modality

_UNREAD = DecodeFailure(reason="")
_IDS = ("study_uid", "accession", "patient")


class _Folder:
    """An input folder, and its sheet's rows by the paths and the DICOM ids that they name."""

    def __init__(self, path: Path) -> None:
        self.path, self.export = path, Export.at(path, None)
        files, self.rows = self.export.files, self.export.rows(None, "prediction")
        self.masks = set(mask_files(path, files, self.rows).values())
        self.listed: set[str] = set()
        """The files that a row names one by one."""
        self.unmet = set(range(len(self.rows)))
        """The places of the rows that no image has been found for."""
        self.headers: dict[str, Header] = {}
        """By what a row names, the header of an image there, which may be of the other side."""
        everything = dict.fromkeys([*files, *self.export.closed], _UNREAD)
        matcher = Matcher(path, everything, is_named_as_mask)
        self._places = defaultdict[tuple[str, str], list[int]](list)
        for place, row in enumerate(self.rows):
            try:
                match = matcher.match(replace(row, side=""))
                keys = [("file", file) for file in match.files]
                self.listed.update(match.files if match.direct else ())
            except BadRow:
                columns = _IDS if row.named_by == "file" else (row.named_by,)
                keys = [(column, form) for column in columns for form in id_forms(row.name)]
            for key in keys:
                self._places[key].append(place)

    def take_rows(self, file: str, reading: Reading) -> list[Row]:
        """The rows that cover an image, which are then met."""
        keys = [
            ("file", file),
            *((name, getattr(reading.header, name).casefold()) for name in _IDS),
        ]
        side = "" if file in self.listed else side_of(file, reading)
        places = [
            place
            for key in keys
            for place in self._places.get(key, ())
            if not side or self.rows[place].side in ("", side)
        ]
        self.unmet.difference_update(places)
        for key in keys:
            for place in self._places.get(key, ()):
                self.headers[self.rows[place].name.casefold()] = reading.header
        return [self.rows[place] for place in places]


@dataclass(frozen=True)
class InputFile:
    """A file to predict for: given by itself, or found in a folder under the name `inner`."""

    path: Path
    folder: _Folder | None = None
    inner: str = ""
    known: DecodeFailure | None = None
    """Why it need not be read."""


@dataclass(frozen=True)
class _Seen:
    identity: FileIdentity
    folder: _Folder | None
    exam_is_listed: bool


class Inputs:
    """Lists the inputs at once, reads them in any parts, and at the end says whose each is."""

    def __init__(self, paths: Sequence[Path], modality: Modality, *, grouped: bool) -> None:
        """Where files are `grouped` into one answer, a doubt about whose one is stops the work."""
        if missing := [str(path) for path in paths if not path.exists()]:
            raise InputError(f"There is no file or folder {', '.join(missing)}.", "Check the path.")
        self._modality, self._grouped = modality, grouped
        self.files: list[InputFile] = []
        self._folders: list[_Folder] = []
        self._seen: list[_Seen] = []
        for path in paths:
            if not path.is_dir():
                self.files.append(InputFile(path))
                continue
            self._folders.append(folder := _Folder(path))
            self._doubt(folder.rows)
            for file in folder.export.files:
                known = MASK if file in folder.masks else None
                self.files.append(InputFile(path / file, folder, file, known))
            for name, reason in folder.export.closed.items():
                self.files.append(
                    InputFile(path / name, folder, name, DecodeFailure(reason=reason))
                )

    def read(self, files: Sequence[InputFile], reader: Reader) -> Dataset:
        """Its patients and examinations are provisional until `finish`."""
        readings = iter(reader.read([file.path for file in files if not file.known]))
        examples, skipped, unreadable = [], [], []
        for file in files:
            name, reading, folder = file.path.as_posix(), file.known or next(readings), file.folder
            why = why_irrelevant(file.inner, reading, self._modality)
            is_clutter = why == A_MASK or (isinstance(reading, DecodeFailure) and reading.harmless)
            if reading is MASK or (is_clutter and not (folder and file.inner in folder.listed)):
                skipped.append(Skipped(name, why))
                continue
            rows = folder.take_rows(file.inner, reading) if folder else []
            who = self._note(name, file.inner, reading, folder, rows)
            doubt = self._doubt(rows) or self._conflict(name, rows)
            if isinstance(reading, DecodedImage):
                example = replace(
                    Example.unlabelled(name, reading),
                    patient=who.patient,
                    has_patient_id=who.has_patient_id,
                    exam=who.exam,
                    view=next((row.view for row in rows if row.view), ""),
                    phase=next((row.phase for row in rows if row.phase), ""),
                    not_assessable=why or doubt,
                )
                examples.append(example)
            else:
                skipped.append(Skipped(name, reading.reason))
                unreadable.append(skipped[-1])
        return Dataset(examples, skipped, reader.cache, unreadable=unreadable)

    def finish(self) -> Dataset:
        """No examples, but the rows that found no image, and the owners of all files."""
        skipped, unreadable = [], {}
        reason = "listed in the sheet, but no one image was found for it"
        for folder in self._folders:
            for row in (folder.rows[place] for place in sorted(folder.unmet)):
                name = (folder.path / row.name).as_posix()
                # The row of a missing eye may name the folder or the id of the other one.
                name = f"{name} (side {row.side})" if row.side else name
                skipped.append(Skipped(name, reason, rows=(row.number or 0,)))
                name += f" (row {row.number})" * (name in unreadable)
                stated = {row.named_by: row.name} if row.named_by in _IDS else {}
                header = folder.headers.get(row.name.casefold()) or Header(**stated)
                self._note(name, row.name, DecodeFailure(reason="", header=header), folder, [row])
                unreadable[name] = Skipped(name, reason)
        identities, _ = name_patients(self._scoped(), for_prediction=True)
        owners = {i.file: Owner(i.file, i.patient, i.exam, i.has_patient_id) for i in identities}
        return Dataset([], skipped, Path(), unreadable=list(unreadable.values()), owners=owners)

    def _note(
        self, name: str, inner: str, reading: Reading, folder: _Folder | None, rows: Sequence[Row]
    ) -> FileIdentity:
        header = reading.header
        in_path = patient_in_path(folder.export.site.patient_from, inner) if folder else ""
        named = next((row.patient for row in rows if row.patient), in_path)
        listed_exam = next((row.exam for row in rows if row.exam), "")
        patient, exam = named or header.patient, listed_exam or header.study_uid or header.accession
        who = FileIdentity(
            name, header, patient or stand_in(exam, name), bool(patient), exam, bool(named)
        )
        self._seen.append(_Seen(who, folder, bool(listed_exam)))
        return who

    def _scoped(self) -> list[FileIdentity]:
        """Two sheets may both number from 1, so a name that is used elsewhere gets a folder."""
        folders = defaultdict[tuple[str, str], set[Path | None]](set)
        for seen in self._seen:
            for key in (("patient", seen.identity.patient), ("exam", seen.identity.exam)):
                folders[key].add(seen.folder.path if seen.folder else None)
        scoped = []
        for seen in self._seen:
            who, prefix = seen.identity, seen.folder.path.as_posix() if seen.folder else ""
            if who.named and len(folders["patient", who.patient]) > 1:
                who = replace(who, patient=f"{prefix}/{who.patient}")
            if seen.exam_is_listed and len(folders["exam", who.exam]) > 1:
                who = replace(who, exam=f"{prefix}/{who.exam}")
            scoped.append(who)
        return scoped

    def _doubt(self, rows: Sequence[Row]) -> str:
        faulty = [(row, row.fault) for row in rows if row.fault]
        lines = [f"{row.sheet}, row {row.number}: {fault.reason}" for row, fault in faulty]
        if faulty and self._grouped:
            raise InputError(
                "It is not clear whose some files are.\n" + "\n".join(lines[:10]),
                faulty[0][1].remedy,
            )
        return "; ".join(lines)

    def _conflict(self, name: str, rows: Sequence[Row]) -> str:
        """Rows that give one file two patients or two examinations."""
        if all(
            len({getattr(row, what) for row in rows} - {""}) < 2 for what in ("patient", "exam")
        ):
            return ""
        fault = BadRow(f"another row gives {name} to someone else", "Make the rows agree.")
        return self._doubt([replace(row, fault=fault) for row in rows])
