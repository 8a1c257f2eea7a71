"""Counts a surveyed folder, so that every file and every row is in exactly one total."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fedward_client.data.dataset import Example
from fedward_client.data.scan_folder import Survey
from fedward_client.data.study_data import StudyData
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_strategies.statistics.conformal import patients_needed

UNKNOWN_SCANNER = "not recorded"


@dataclass(frozen=True)
class Group:
    """A class, a scanner, or all the labelled data."""

    name: str
    used: int
    patients: int
    calibration_patients: int
    classes: Sequence[int]
    """Examples of each of the study's classes."""


@dataclass(frozen=True)
class Counts:
    """The totals of a folder's files, rows, patients, classes and scanners."""

    files: int
    used: int
    clips: int
    unlabelled: int
    patients: int
    without_patient_id: int
    rows: int
    rows_used: int
    rows_without_file: int
    blocking: int
    outlined: int
    with_overlays: int
    splits: Mapping[Split, int]
    """Labelled patients."""
    labelled: Group
    classes: Sequence[Group]
    scanners: Sequence[Group]
    calibration_needed: int

    @property
    def files_skipped(self) -> int:
        return self.files - self.used

    @property
    def rows_skipped(self) -> int:
        """Rows whose files are there, but are all skipped."""
        return self.rows - self.rows_used - self.rows_without_file


def count(found: Survey, study: Study) -> Counts:
    examples = found.dataset.examples
    patients = {example.patient for example in examples}
    data = StudyData(found.dataset, study)
    calibration = {example.patient for example in data.at(data.serving[Split.CALIBRATION])}

    def group(name: str, members: Iterable[Example]) -> Group:
        members = list(members)
        own = {example.patient for example in members}
        labels = Counter(index for example in members for index in example.labels or ())
        by_class = [labels[index] for index in range(len(study.classes))]
        return Group(name, len(members), len(own), len(own & calibration), by_class)

    def rows_about(files: Iterable[str]) -> int:
        rows = (row for file in files for row in found.covering[file] if row.number)
        return len({(row.sheet, row.number) for row in rows})

    rows = len({(row.sheet, row.number) for row in found.rows if row.number})
    by_scanner = defaultdict(list)
    for example in examples:
        scanner = f"{example.device} {example.software}".strip()
        by_scanner[scanner or UNKNOWN_SCANNER].append(example)
    scanners = [group(name, members) for name, members in by_scanner.items()]
    return Counts(
        files=len(found.readings),
        used=len(examples),
        clips=sum(example.picture.stored_frames > 1 for example in examples),
        unlabelled=sum(example.labels is None for example in examples),
        patients=len(patients),
        without_patient_id=sum(not example.has_patient_id for example in examples),
        rows=rows,
        rows_used=rows_about(example.file for example in examples),
        rows_without_file=rows - rows_about(found.readings),
        blocking=len(found.blocking),
        outlined=sum(bool(example.masks) for example in examples),
        with_overlays=sum(bool(example.picture.overlays) for example in examples),
        splits={split: data.patients_at(data.indices[split]) for split in Split},
        labelled=group("all classes", (e for e in examples if e.labels is not None)),
        classes=[
            group(name, (e for e in examples if index in (e.labels or ())))
            for index, name in enumerate(study.classes)
        ],
        scanners=sorted(scanners, key=lambda scanner: (-scanner.used, scanner.name)),
        calibration_needed=patients_needed(study.confidence),
    )
