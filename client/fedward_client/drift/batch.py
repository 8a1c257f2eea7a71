"""The new patients in a folder, in an order that owes nothing to how their files are named."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from fedward_client.data import Dataset, Example, listed, load_batch
from fedward_client.drift.known import Known
from fedward_client.home import SiteHome
from fedward_core.errors import InputError
from fedward_core.files import sha256
from fedward_core.local import Integers
from fedward_core.progress import Progress
from fedward_core.study import Study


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
            f"{folder} holds no usable image or clip.\n{listed(dataset.skipped)}",
            f"Give a folder of {study.modality} images.",
        )
    return dataset


@dataclass(frozen=True)
class Batch:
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
