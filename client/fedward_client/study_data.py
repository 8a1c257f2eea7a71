"""A site's labelled examples, split by patient for one study."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fedward_client.data import Dataset, Example, load_site
from fedward_client.home import DataSource, SiteHome, StudyFolder
from fedward_client.patients import record_patients
from fedward_core.errors import InputError
from fedward_core.files import sha256, write_csv
from fedward_core.local import Cases, Material, Sample
from fedward_core.progress import Progress
from fedward_core.splits import Split, part_of, split_of
from fedward_core.study import Study


class StudyData:
    def __init__(
        self,
        dataset: Dataset,
        study: Study,
        split: Callable[[str], Split] | None = None,
        left_out: int = 0,
    ) -> None:
        self.dataset = dataset
        self.left_out = left_out
        """In a recalibration: the folder's labelled patients who are not new."""
        self._split = split or partial(split_of, seed=study.seed)
        self.indices: dict[Split, list[int]] = {split: [] for split in Split}
        """Where each split's examples are in the dataset."""
        self.unlabelled: list[int] = []
        """Those of training patients, if the recipe learns from them."""
        learns_unlabelled = study.options.learns_unlabelled
        for index, example in enumerate(dataset.examples):
            if example.labels is not None:
                self.indices[self._split(example.patient)].append(index)
            elif learns_unlabelled and self._split(example.patient) == Split.TRAIN:
                self.unlabelled.append(index)
        self.cases = {split: cases_of(self.examples(split), study) for split in Split}

    def examples(self, split: Split) -> list[Example]:
        return [self.dataset.examples[index] for index in self.indices[split]]

    def material(self) -> Material:
        samples = {split: list(map(self._sample, self.indices[split])) for split in Split}
        return Material(self.cases, samples, list(map(self._sample, self.unlabelled)))

    def _sample(self, index: int) -> Sample:
        dataset, example = self.dataset, self.dataset.examples[index]
        key_frame = partial(dataset.key_pixels, index) if example.key_picture else None
        return Sample(example.patient, partial(dataset.pixels, index), key_frame, example.boxes)

    @property
    def patient_count(self) -> int:
        return sum(cases.patient_count for cases in self.cases.values())

    def digest(self) -> str:
        rows = [(e.digest, e.patient, e.labels) for split in Split for e in self.examples(split)]
        return sha256(json.dumps(rows).encode())

    def write_splits(self, path: Path) -> None:
        rows = ((e.file, e.patient, self._split(e.patient)) for e in self.dataset.examples)
        write_csv(path, ("file", "patient", "split"), rows)

    def record_in(self, home: SiteHome, folder: StudyFolder) -> None:
        """Note who serves which part of the study, for its staff and for a later withdrawal."""
        self.write_splits(folder.splits)
        if home.member().address is None:
            self.write_splits(home.splits)  # A simulated site has one study.
        record_patients(folder, {split: self.examples(split) for split in Split})


def read_study_data(
    home: SiteHome, source: DataSource, study: Study, progress: Progress
) -> StudyData:
    """The site's data, if it is enough for the site's policy to let it take part."""
    data = StudyData(read_dataset(home, source, study, progress), study)
    needed = home.policy().min_patients
    if data.patient_count < needed:
        raise InputError(
            f"Too few labelled patients to take part: have {data.patient_count}, need {needed}.",
            "Add labelled patients. With so few, a sum could give one of them away.",
        )
    return data


def read_dataset(home: SiteHome, source: DataSource, study: Study, progress: Progress) -> Dataset:
    dataset = load_site(source.folder, study, home.cache, progress, site_file=source.site_file)
    if not source.cut:
        return dataset
    part, parts = source.cut
    held = [each for each in dataset.examples if part_of(each.patient, parts) == part]
    return replace(dataset, examples=held)


def cases_of(labelled: Sequence[Example], study: Study) -> Cases:
    truth = np.zeros((len(labelled), len(study.classes)), bool)
    for row, example in zip(truth, labelled, strict=True):
        row[list(example.labels or ())] = True
    patients = np.unique([example.patient for example in labelled], return_inverse=True)[1]
    return Cases(patients, truth)
