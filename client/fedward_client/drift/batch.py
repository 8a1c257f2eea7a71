"""The new patients in a folder, in an order that owes nothing to how their files are named."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fedward_client.data import Dataset, Example
from fedward_client.drift.known import Known
from fedward_core.files import sha256
from fedward_core.local import Integers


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
