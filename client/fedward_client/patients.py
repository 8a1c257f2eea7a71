"""Who served a study, kept so that a withdrawal needs neither the folder nor its sheet."""

from typing import Literal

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
