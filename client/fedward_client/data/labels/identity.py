"""The one rule that says who a file's patient is, for sheets and DICOM alike."""

from collections.abc import Sequence
from dataclasses import replace

from fedward_client.data.dataset import Example


def by_examination(examples: Sequence[Example]) -> list[Example]:
    """Where a file has no patient id, its examination stands in for the patient."""
    return [
        replace(example, patient=f"exam {example.exam}")
        if example.exam and not example.has_patient_id
        else example
        for example in examples
    ]
