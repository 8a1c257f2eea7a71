"""What a site's patients were like at calibration, kept for later batches to be compared with."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fedward_client.drift.known import Known
from fedward_client.drift.scans import Scans, scanner_of
from fedward_client.study_data import StudyData
from fedward_core.errors import InputError
from fedward_core.files import sha256, write_atomic
from fedward_core.local import Flags, Outputs
from fedward_core.records import Hex32, Record
from fedward_core.release import Manifest
from fedward_core.splits import Split
from fedward_strategies.drift.whitening import Whitening

INDEX_FILE = "reference.json"
ARRAYS_FILE = "reference.safetensors"

_SEEN_BY_THE_MODEL = (Split.TRAIN, Split.VALIDATION, Split.CALIBRATION)


@dataclass(frozen=True)
class Reference:
    scans: Scans
    """The calibration patients'."""
    truth: Flags
    whitening: Whitening
    known: Known
    known_scanners: frozenset[str]


class _Index(Record):
    format: Literal[1] = 1
    release: Hex32
    arrays: Hex32
    scanners: tuple[str, ...]
    known_scanners: frozenset[str]
    known: Known


def save_reference(
    folder: Path, manifest: Manifest, data: StudyData, outputs: Mapping[Split, Outputs]
) -> None:
    """`outputs` are the release's, row for row with each split's cases."""
    cases = data.cases[Split.CALIBRATION]
    scans = Scans.of(
        data.dataset, data.indices[Split.CALIBRATION], cases.patients, outputs[Split.CALIBRATION]
    )
    whitening = Whitening.fit(
        outputs[Split.TRAIN].embeddings,
        data.cases[Split.TRAIN].patients,
        manifest.calibration.scaling,
    )
    arrays: dict[str, NDArray[Any]] = {
        "logits": scans.outputs.logits,
        "embeddings": scans.outputs.embeddings,
        "uncertainty": scans.outputs.uncertainty,
        "patients": scans.patients,
        "qualities": scans.qualities,
        "truth": cases.truth,
        "whitening_mean": whitening.mean,
        "whitening_matrix": whitening.matrix,
    }
    content = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
    write_atomic(folder / ARRAYS_FILE, content, private=True)
    seen = [example for split in _SEEN_BY_THE_MODEL for example in data.examples(split)]
    _Index(
        release=manifest.digest(),
        arrays=sha256(content),
        scanners=scans.scanners,
        known_scanners=frozenset(map(scanner_of, seen)),
        known=Known.of(seen),
    ).save(folder / INDEX_FILE, private=True)


def load_reference(folder: Path, manifest: Manifest) -> Reference:
    for name in (INDEX_FILE, ARRAYS_FILE):
        if not (folder / name).is_file():
            raise _unusable(folder / name, "is missing")
    index = _Index.load(folder / INDEX_FILE)
    if index.release != manifest.digest():
        raise _unusable(folder / INDEX_FILE, "was made for another release")
    content = (folder / ARRAYS_FILE).read_bytes()
    if sha256(content) != index.arrays:
        raise _unusable(folder / ARRAYS_FILE, "is damaged")
    arrays = safetensors.numpy.load(content)
    outputs = Outputs(arrays["logits"], arrays["embeddings"], arrays["uncertainty"])
    return Reference(
        scans=Scans(outputs, arrays["patients"], arrays["qualities"], index.scanners),
        truth=arrays["truth"],
        whitening=Whitening(arrays["whitening_mean"], arrays["whitening_matrix"]),
        known=index.known,
        known_scanners=index.known_scanners,
    )


def _unusable(path: Path, fault: str) -> InputError:
    return InputError(
        f"The site's drift reference {path} {fault}.",
        "Restore the site's home from a backup, or run a new study, which makes a new reference.",
    )
