"""The files to predict for, and whose each is. Labels play no part."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedward_client.data.dataset import Dataset, Example, Skipped, Unreadable
from fedward_client.data.decoded import MASK, DecodeFailure, Header, Reading
from fedward_client.data.labels.identity import patient_in_path, qualified, stand_in
from fedward_client.data.labels.matching import Matcher, id_forms
from fedward_client.data.labels.outlines import mask_files
from fedward_client.data.labels.relevance import A_MASK, is_named_as_mask, why_irrelevant
from fedward_client.data.labels.sheet import Row
from fedward_client.data.labels.vocabulary import BadRow
from fedward_client.data.reader import Reader
from fedward_client.data.scan_folder import Export
from fedward_core.errors import InputError
from fedward_core.study.modality import Modality

_NO_ROW = Row(None, "")
_UNREAD = DecodeFailure(reason="")
_IDS = ("study_uid", "accession", "patient")


class _Folder:
    """An input folder, and what its sheet says by a file's path or by its DICOM ids."""

    def __init__(self, path: Path, cache: Path | None) -> None:
        self.path, self.export = path, Export.at(path, cache)
        files, rows = self.export.files, self.export.rows(None, "prediction")
        self.masks = set(mask_files(path, files, rows).values())
        matcher = Matcher(path, dict.fromkeys(files, _UNREAD), is_named_as_mask)
        self._by_path: dict[str, Row] = {}
        self._by_id: dict[tuple[str, str], Row] = {}
        for row in rows:
            try:
                for file in matcher.match(row).files:
                    self._by_path.setdefault(file, row)
            except BadRow:
                for column in _IDS if row.named_by == "file" else (row.named_by,):
                    self._by_id |= {(column, form): row for form in id_forms(row.name)}
        from_paths = (patient_in_path(self.export.site.patient_from, file) for file in files)
        self.names = {row.patient or row.exam for row in rows} | set(from_paths)

    def row_of(self, file: str, header: Header) -> Row:
        by_id = (self._by_id.get((name, getattr(header, name).casefold())) for name in _IDS)
        row = self._by_path.get(file) or next(filter(None, by_id), _NO_ROW)
        in_path = patient_in_path(self.export.site.patient_from, file)
        return replace(row, patient=row.patient or in_path)


@dataclass(frozen=True)
class InputFile:
    """A file to predict for: given by itself, or found in a folder under the name `inner`."""

    path: Path
    folder: _Folder | None = None
    inner: str = ""
    known: DecodeFailure | None = None
    """Why it need not be read."""


class Inputs:
    """Lists the inputs at once, and reads them in any parts under the same patients' names."""

    def __init__(
        self, paths: Sequence[Path], modality: Modality, cache: Path | None = None
    ) -> None:
        if missing := [str(path) for path in paths if not path.exists()]:
            raise InputError(f"There is no file or folder {', '.join(missing)}.", "Check the path.")
        self._modality = modality
        self.files: list[InputFile] = []
        self._folders_with = defaultdict[str, set[Path]](set)
        self._first_under: dict[str, Header] = {}
        for path in paths:
            if not path.is_dir():
                self.files.append(InputFile(path))
                continue
            folder = _Folder(path, cache)
            for name in folder.names - {""}:
                self._folders_with[name].add(path)
            for file in folder.export.files:
                known = MASK if file in folder.masks else None
                self.files.append(InputFile(path / file, folder, file, known))
            for name, reason in folder.export.closed.items():
                self.files.append(
                    InputFile(path / name, folder, name, DecodeFailure(reason=reason))
                )

    def read(self, files: Sequence[InputFile], reader: Reader) -> Dataset:
        readings = iter(reader.read([file.path for file in files if not file.known]))
        examples, skipped, unreadable = [], [], []
        for file in files:
            name, reading = file.path.as_posix(), file.known or next(readings)
            row, patient, exam = self._whose(file, reading)
            why = why_irrelevant(file.inner, reading, self._modality)
            if why == A_MASK:
                skipped.append(Skipped(name, why))
            elif isinstance(reading, DecodeFailure):
                skipped.append(Skipped(name, reading.reason))
                if not reading.harmless:
                    owner = patient or stand_in(exam, name)
                    unreadable.append(Unreadable(name, reading.reason, owner, exam))
            else:
                example = replace(
                    Example.unlabelled(name, reading),
                    patient=patient or stand_in(exam, name),
                    has_patient_id=bool(patient),
                    exam=exam,
                    view=row.view,
                    phase=row.phase,
                    not_assessable=why,
                )
                examples.append(example)
        return Dataset(examples, skipped, reader.cache, unreadable=unreadable)

    def _whose(self, file: InputFile, reading: Reading) -> tuple[Row, str, str]:
        """The file's row, its patient's id if it has one, and its examination."""
        header, folder = reading.header, file.folder
        row = folder.row_of(file.inner, header) if folder else _NO_ROW
        # Two sheets may both number their patients from 1.
        shared = folder and len(self._folders_with[row.patient or row.exam]) > 1
        scope = f"{folder.path.as_posix()}/" if folder and shared else ""
        exam = row.exam and (row.exam if row.patient else scope + row.exam)
        patient = scope + row.patient if row.patient else self._dicom_patient(header)
        return row, patient, exam or header.study_uid or header.accession

    def _dicom_patient(self, header: Header) -> str:
        """To join two people is the greater harm here, so any difference keeps them apart."""
        first = self._first_under.setdefault(header.patient, header)
        return header.patient and qualified(
            header,
            by_issuer=first.issuer not in ("", header.issuer),
            by_birth=first.birth_date not in ("", header.birth_date),
        )
