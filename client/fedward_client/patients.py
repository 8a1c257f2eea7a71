"""Who served a study, kept so that a withdrawal needs neither the folder nor its sheet."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from fedward_client.data import Example
from fedward_client.home import StudyFolder
from fedward_core.files import encodable
from fedward_core.records import Record
from fedward_core.splits import Split


class Patient(Record):
    name: str
    """An id, or the name of a file that stands in for a patient."""
    split: Split
    ids: frozenset[str]
    """From the sheet and from DICOM headers."""
    files: frozenset[str]
    """Their hashes."""


class Patients(Record):
    format: Literal[1] = 1
    patients: tuple[Patient, ...]


def record_patients(folder: StudyFolder, splits: Mapping[Split, Sequence[Example]]) -> None:
    grouped = defaultdict(list)
    for split, examples in splits.items():
        for example in examples:
            grouped[example.patient, split].append(example)
    patients = [
        Patient(
            name=encodable(name),
            split=split,
            ids=set().union(*(example.ids for example in examples)),
            files={example.picture.source for example in examples},
        )
        for (name, split), examples in grouped.items()
    ]
    Patients(patients=patients).save(folder.patients, private=True)
