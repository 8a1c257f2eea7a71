"""What a site's patients were like at calibration, kept for later batches to be compared with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fedward_client.data.dataset import Dataset, Example
from fedward_client.data.decoded import DecodedImage
from fedward_client.drift.batch import QUALITIES, ScoredBatch, qualities_of, scanner_of
from fedward_client.drift.known import Known
from fedward_core.arrays import Flags, Integers
from fedward_core.errors import InputError
from fedward_core.files import encodable, sha256, write_atomic
from fedward_core.records import Hex32, NumerousRecord, Record
from fedward_core.study.release import Manifest
from fedward_core.study.splits import Split
from fedward_core.training.data import Outputs
from fedward_strategies.drift.whitening import Embeddings, Whitening

INDEX_FILE = "reference.json"
SEEN_BY_THE_MODEL = (Split.TRAIN, Split.VALIDATION, Split.CALIBRATION)


@dataclass(frozen=True)
class Reference:
    """The site's patients at calibration, ready to be compared with a batch."""

    scans: ScoredBatch
    """The calibration patients'. A site without labels has others that the model never saw."""
    training: tuple[Embeddings, Integers]
    """The training patients' embeddings, and whose each is. A newcomer has none."""
    truth: Flags
    whitening: Whitening
    known: Known
    known_scanners: frozenset[str]
    digest: str


class Entry(NumerousRecord):
    """One image or clip that the model was trained, validated or calibrated on."""

    split: Split
    file: str
    patient: str
    ids: tuple[str, ...]
    """A sheet may have renamed a DICOM patient, whose next visit comes without a sheet."""
    scanner: str
    picture: DecodedImage

    @classmethod
    def of(cls, example: Example, split: Split) -> Self:
        return cls(
            split=split,
            file=encodable(example.file),
            patient=encodable(example.patient),
            ids=sorted(map(encodable, example.ids)),
            scanner=scanner_of(example),
            picture=example.picture,
        )


class _Index(Record):
    format: Literal[1] = 1
    release: Hex32
    arrays: Hex32
    entries: tuple[Entry, ...]


@dataclass(frozen=True)
class Rows:
    """The reference as stored: a row an image, so that a patient can be taken out whole."""

    release: str
    entries: Sequence[Entry]
    arrays: Mapping[str, NDArray[Any]]

    def save(self, folder: Path) -> None:
        """The index names its arrays, so a crash leaves either the old pair or the new."""
        arrays = {name: np.ascontiguousarray(values) for name, values in self.arrays.items()}
        content = safetensors.numpy.save(arrays)
        index = _Index(release=self.release, arrays=sha256(content), entries=self.entries)
        path = _arrays_path(folder, index.arrays)
        write_atomic(path, content, private=True)
        index.save(folder / INDEX_FILE, private=True)
        for earlier in set(folder.glob("reference-*.safetensors")) - {path}:
            earlier.unlink()

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / INDEX_FILE).is_file():
            raise _unusable(folder / INDEX_FILE, "is missing")
        index = _Index.load(folder / INDEX_FILE)
        if not (path := _arrays_path(folder, index.arrays)).is_file():
            raise _unusable(path, "is missing")
        if sha256(content := path.read_bytes()) != index.arrays:
            raise _unusable(path, "is damaged")
        return cls(index.release, index.entries, safetensors.numpy.load(content))

    def keeping(self, kept: Sequence[bool]) -> "Rows":
        rows = np.flatnonzero(kept).tolist()
        arrays = {name: values[rows] for name, values in self.arrays.items()}
        return Rows(self.release, [self.entries[row] for row in rows], arrays)

    def of_split(self, split: Split) -> "Rows":
        return self.keeping([entry.split == split for entry in self.entries])

    def scans(self) -> ScoredBatch:
        arrays = self.arrays
        return ScoredBatch(
            Outputs(arrays["logits"], arrays["embeddings"], arrays["uncertainty"]),
            np.unique([entry.patient for entry in self.entries], return_inverse=True)[1],
            arrays["qualities"],
            [entry.scanner for entry in self.entries],
        )


def save_reference(
    folder: Path,
    manifest: Manifest,
    dataset: Dataset,
    indices: Mapping[Split, Sequence[int]],
    outputs: Mapping[Split, Outputs],
) -> None:
    """`outputs` are the shared model's, row for row with each split's `indices`."""
    placed = [(index, split) for split in outputs for index in indices[split]]
    truth = np.zeros((len(placed), len(manifest.charter.study.classes)), bool)
    qualities = np.zeros((len(placed), len(QUALITIES)))
    for row, (index, split) in enumerate(placed):
        if split == Split.CALIBRATION:
            truth[row, list(dataset.examples[index].labels or ())] = True
            qualities[row] = qualities_of(dataset.key_pixels(index))
    arrays = {
        name: np.concatenate([getattr(each, name) for each in outputs.values()])
        for name in ("logits", "embeddings", "uncertainty")
    }
    entries = [Entry.of(dataset.examples[index], split) for index, split in placed]
    Rows(manifest.digest(), entries, arrays | {"truth": truth, "qualities": qualities}).save(folder)


def load_reference(folder: Path, manifest: Manifest) -> Reference:
    rows = Rows.load(folder)
    if rows.release != manifest.digest():
        raise _unusable(folder / INDEX_FILE, "was made for another release")
    calibration, training = rows.of_split(Split.CALIBRATION), rows.of_split(Split.TRAIN).scans()
    # A small cross-fitted site spares nobody for whitening, yet its reference taught the model.
    is_spared = len(training.patients) or not manifest.charter.study.is_cross_fitted
    taught = training if is_spared or manifest.charter.base else calibration.scans()
    return Reference(
        scans=calibration.scans(),
        training=(taught.outputs.embeddings, taught.patients),
        truth=calibration.arrays["truth"],
        whitening=Whitening.fit(
            training.outputs.embeddings, training.patients, manifest.calibration.scaling
        ),
        known=Known(
            patient_ids=frozenset(each for entry in rows.entries for each in entry.ids),
            pictures=[entry.picture for entry in rows.entries],
        ),
        known_scanners=frozenset(entry.scanner for entry in rows.entries),
        digest=sha256(" ".join(sorted(e.picture.pixel_hash for e in calibration.entries)).encode()),
    )


def _arrays_path(folder: Path, digest: str) -> Path:
    return folder / f"reference-{digest[:16]}.safetensors"


def _unusable(path: Path, fault: str) -> InputError:
    return InputError(
        f"The site's drift reference {path} {fault}.",
        "Restore the site's home from a backup, or run a new study, which makes a new reference.",
    )
