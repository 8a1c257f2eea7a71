"""The new patients in a folder, in an order that owes nothing to how their files are named."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedward_client.data.dataset import Dataset, Example
from fedward_client.data.load import load_batch, skip_lines
from fedward_client.drift.known import Known
from fedward_client.home import SiteHome
from fedward_core.arrays import Floats, Integers
from fedward_core.errors import InputError
from fedward_core.files import sha256
from fedward_core.progress import Progress
from fedward_core.study.config import Study
from fedward_core.training.data import Outputs


def read_folder(
    folder: Path, home: SiteHome, study: Study, site_file: Path | None, progress: Progress
) -> Dataset:
    """At least one image or clip, with labels where the folder has any."""
    if not folder.is_dir():
        fault = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {fault}.", "Give the folder that holds the images.")
    if home.path.resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"The site's home {home.path} lies inside {folder}, which is never written to.",
            "Give a folder that holds only the images.",
        )
    # The home holds patient ids and pixels, so only its owner may enter it.
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    dataset = load_batch(folder, study, home.cache, progress, site_file=site_file)
    if not dataset.examples:
        raise InputError(
            f"{folder} holds no usable image or clip.\n{skip_lines(dataset.skipped)}",
            f"Give a folder of {study.modality} images.",
        )
    return dataset


@dataclass(frozen=True)
class Batch:
    """The examples of a folder's new patients."""

    dataset: Dataset
    indices: Sequence[int]
    """Where the new patients' examples are in the dataset."""
    patients: Integers
    """Row for row with `indices`."""

    @classmethod
    def of(cls, dataset: Dataset, known: Known) -> Self:
        examples = dataset.examples
        indices = sorted(known.new_among(examples), key=lambda index: examples[index].digest)
        numbers: dict[str, int] = {}
        patients = [numbers.setdefault(examples[index].patient, len(numbers)) for index in indices]
        return cls(dataset, indices, np.array(patients, np.int64))

    @property
    def examples(self) -> list[Example]:
        return [self.dataset.examples[index] for index in self.indices]

    @property
    def patient_count(self) -> int:
        return len(np.unique(self.patients))

    @property
    def patients_left_out(self) -> int:
        everyone = {example.patient for example in self.dataset.examples}
        return len(everyone) - self.patient_count

    @cached_property
    def digest(self) -> str:
        """Of the pictures and which share a patient. Renaming or labelling them leaves it alone."""
        pictures = [example.digest for example in self.examples]
        return sha256(json.dumps([pictures, self.patients.tolist()]).encode())


QUALITIES = ("brightness", "sharpness")


@dataclass(frozen=True)
class ScoredBatch:
    """One row an image or clip."""

    outputs: Outputs
    patients: Integers
    qualities: Floats
    """(n, QUALITIES)"""
    scanners: Sequence[str]

    @classmethod
    def of(
        cls, dataset: Dataset, indices: Sequence[int], patients: Integers, outputs: Outputs
    ) -> Self:
        examples = [dataset.examples[index] for index in indices]
        qualities = [qualities_of(dataset.key_pixels(index)) for index in indices]
        return cls(
            outputs,
            patients,
            np.reshape(qualities, (-1, len(QUALITIES))),
            [scanner_of(example) for example in examples],
        )

    @property
    def patient_count(self) -> int:
        return len(np.unique(self.patients))

    def take(self, rows: Integers) -> "ScoredBatch":
        return ScoredBatch(
            self.outputs.among(rows),
            self.patients[rows],
            self.qualities[rows],
            [self.scanners[row] for row in rows],
        )


def scanner_of(example: Example) -> str:
    """The model and its software version. Empty where the files name neither."""
    software = example.software and f"software {example.software}"
    return ", ".join(part for part in (example.device, software) if part)


def qualities_of(pixels: NDArray[np.uint8]) -> tuple[float, float]:
    """Brightness in grey levels, and sharpness, of one prepared frame.

    Sharpness is the mean step between neighbouring pixels as a percentage of the brightness, so
    gain leaves it alone, blur lowers it and noise raises it.
    """
    grey = pixels.sum(axis=2, dtype=np.float32) / pixels.shape[2]
    # Padding and the masked surround are exactly black, and say nothing about the scan.
    lit = grey > 0
    inside = lit[1:, 1:] & lit[:-1, 1:] & lit[1:, :-1]
    if not inside.any():
        return 0.0, 0.0
    steps = np.abs(np.diff(grey, axis=0))[:, 1:] + np.abs(np.diff(grey, axis=1))[1:]
    brightness = float(grey[lit].mean())
    return brightness, 100 * float(steps[inside].mean()) / 2 / brightness
