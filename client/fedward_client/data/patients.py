"""Who served a study, kept so that a withdrawal or a recalibration needs no old export."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from fedward_client.data.dataset import Example
from fedward_client.data.decoded import DecodedImage, Header
from fedward_client.home import StudyFolder
from fedward_core.files import encodable
from fedward_core.records import NumerousRecord, Record
from fedward_core.study.splits import Split


class Patient(NumerousRecord):
    """One patient of a study, and the files that were theirs."""

    name: str
    """An id, or the name of a file that stands in for a patient."""
    split: Split
    ids: frozenset[str]
    """From the sheet and from DICOM headers."""
    files: frozenset[str]
    """Their hashes."""
    pictures: tuple[DecodedImage, ...]
    """Without pixels or headers: enough for a recalibration to recognise another export."""


class Patients(Record):
    """The stored list of a study's patients at one site."""

    format: Literal[1] = 1
    patients: tuple[Patient, ...]
    """With labels or without."""
    drift_only: tuple[Patient, ...] = ()
    """In the site's drift reference, and in no sum."""


def shared_ids(studies: Iterable[Sequence[Patient]]) -> set[str]:
    """Ids that name nobody: an anonymiser may have given one DICOM id to everybody."""
    counts = (Counter(name for each in patients for name in each.ids) for patients in studies)
    return {name for count in counts for name, holders in count.items() if holders > 1}


def record_patients(
    folder: StudyFolder,
    splits: Mapping[Split, Sequence[Example]],
    drift_only: Sequence[Example] = (),
) -> None:
    unsummed = patients_in({Split.CALIBRATION: drift_only})
    Patients(patients=patients_in(splits), drift_only=unsummed).save(folder.patients, private=True)


def patients_in(splits: Mapping[Split, Sequence[Example]]) -> list[Patient]:
    grouped, headerless = defaultdict(list), {"header": Header()}
    for split, examples in splits.items():
        for example in examples:
            grouped[example.patient, split].append(example)
    return [
        Patient(
            name=encodable(name),
            split=split,
            ids=set().union(*(example.ids for example in examples)),
            files={example.picture.source for example in examples},
            pictures=[e.picture.model_copy(update=headerless) for e in examples],
        )
        for (name, split), examples in grouped.items()
    ]
