"""A site's examples, split by patient for one study."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fedward_client.data.dataset import Dataset, Example
from fedward_client.data.load import load_site
from fedward_client.data.patients import record_patients
from fedward_client.home import DataSource, SiteHome, StudyFolder
from fedward_core.errors import InputError
from fedward_core.files import sha256, write_csv
from fedward_core.progress import Progress
from fedward_core.study.config import Study
from fedward_core.study.splits import Split, part_of, split_of
from fedward_core.training.data import Labels, Sample, SplitData
from fedward_strategies.recipes import RECIPES, options_class, options_of


class StudyData:
    def __init__(
        self,
        dataset: Dataset,
        study: Study,
        split: Callable[[str], Split] | None = None,
        left_out: int = 0,
        labels_set_aside: int = 0,
    ) -> None:
        self.dataset = dataset
        self.left_out = left_out
        """In a recalibration: the folder's labelled patients who are not new."""
        self.labels_set_aside = labels_set_aside
        """Patients whose labels are not used, since the site takes part by its pictures alone."""
        self._split = split or partial(split_of, seed=study.seed)
        self.indices: dict[Split, list[int]] = {split: [] for split in Split}
        """Where each split's examples are in the dataset."""
        self.unlabelled: list[int] = []
        """Those of training patients, if the recipe learns from them."""
        learns_unlabelled = options_of(study).learns_unlabelled
        spare: list[int] = []
        for index, example in enumerate(dataset.examples):
            if example.labels is not None:
                self.indices[self._split(example.patient)].append(index)
            elif learns_unlabelled:
                trains = self._split(example.patient) == Split.TRAIN
                (self.unlabelled if trains else spare).append(index)
        self.cases = {split: cases_of(self.examples(split), study) for split in Split}
        self.is_pictures_only = learns_unlabelled and not self.patient_count
        self.drift_only: list[int] = spare if self.is_pictures_only else []
        """In no sum. With no calibration patients, drift needs others that the model never saw."""

    def examples(self, split: Split) -> list[Example]:
        """The labelled ones."""
        return self.at(self.indices[split])

    def at(self, indices: Sequence[int]) -> list[Example]:
        return [self.dataset.examples[index] for index in indices]

    def summed(self) -> dict[Split, list[Example]]:
        """All that the study's sums may rest on."""
        labelled = {split: self.examples(split) for split in Split}
        return labelled | {Split.TRAIN: labelled[Split.TRAIN] + self.at(self.unlabelled)}

    def split_data(self) -> SplitData:
        samples = {split: list(map(self._sample, self.indices[split])) for split in Split}
        return SplitData(self.cases, samples, list(map(self._sample, self.unlabelled)))

    def _sample(self, index: int) -> Sample:
        dataset, example = self.dataset, self.dataset.examples[index]
        key_frames = partial(dataset.key_frames, index) if example.marks else None
        frames = partial(dataset.pixels, index)
        return Sample(example.patient, frames, key_frames, example.marks, example.footage)

    @property
    def patient_count(self) -> int:
        """Those with labels."""
        return sum(cases.patient_count for cases in self.cases.values())

    def patients_at(self, indices: Sequence[int]) -> int:
        return len({example.patient for example in self.at(indices)})

    def use_of_unlabelled(self) -> list[str]:
        """In plain words, for the site's staff. Empty if nothing is learnt without a label."""
        if not self.unlabelled:
            return []
        amount = (
            f"{len(self.unlabelled)} images or clips of {self.patients_at(self.unlabelled)} "
            "training patients"
        )
        if not self.is_pictures_only:
            return [f"The model also learns from {amount} that have no label."]
        why = "it has no labels"
        if self.labels_set_aside:
            why = (
                f"its {self.labels_set_aside} labelled patients are too few for its policy "
                "(min_patients), so their labels are not used"
            )
        return [
            f"This site takes part with its pictures alone: {why}.",
            f"The model learns from {amount}. The other {self.patients_at(self.drift_only)} "
            "patients are in no sum, and serve only this site's drift reports.",
            "The site gets the model with the shared thresholds, which promise it no coverage of "
            "its own, and no test figures.",
        ]

    def digest(self) -> str:
        rows = [
            (
                (e.digest, e.patient, e.labels, e.marks),
                (e.key_picture and e.key_picture.pixel_hash, e.footage and e.footage.digest),
            )
            for each in self.summed().values()
            for e in each
        ]
        return sha256(json.dumps(rows).encode())

    def write_splits(self, path: Path) -> None:
        rows = ((e.file, e.patient, self._split(e.patient)) for e in self.dataset.examples)
        write_csv(path, ("file", "patient", "split"), rows)

    def record_in(self, home: SiteHome, folder: StudyFolder) -> None:
        """Note who serves which part of the study, for its staff and for a later withdrawal."""
        self.write_splits(folder.splits)
        if home.member().address is None:
            self.write_splits(home.splits)  # A simulated site has one study.
        record_patients(folder, self.summed(), self.at(self.drift_only))


def read_study_data(
    home: SiteHome,
    source: DataSource,
    study: Study,
    progress: Progress,
    approved: str | None = None,
) -> StudyData:
    dataset = read_dataset(home, source, study, progress)
    return taking_part(dataset, study, home.policy().min_patients, approved)


def taking_part(
    dataset: Dataset, study: Study, needed: int, approved: str | None = None
) -> StudyData:
    """The data as a policy that asks for `needed` patients lets it take part, or an InputError.

    Once a digest is `approved`, neither a new policy nor new labels change whether labels count.
    """
    data, learns_unlabelled = StudyData(dataset, study), options_of(study).learns_unlabelled
    labelled = data.patient_count
    if learns_unlabelled and labelled and data.digest() != approved:
        blank = replace(dataset, examples=list(map(_unlabelled, dataset.examples)))
        pictures = StudyData(blank, study, labels_set_aside=labelled)
        if labelled < needed or pictures.digest() == approved:
            data = pictures
    why = "With so few, a sum could give one of them away."
    if data.is_pictures_only:
        if (training := data.patients_at(data.unlabelled)) < needed:
            raise InputError(
                f"Too few patients to take part: have {labelled} with labels and {training} in "
                f"the training split, need {needed} of either.",
                f"Add patients, with labels or without: about half of them train. {why}",
            )
    elif labelled < needed:
        raise InputError(
            f"Too few labelled patients to take part: have {labelled}, need {needed}.",
            f"Add labelled patients. {why}" + ("" if learns_unlabelled else f" {other_recipes()}"),
        )
    return data


def other_recipes() -> str:
    """For a site whose unlabelled pictures a study would not use."""
    names = [name for name in RECIPES if options_class(name).learns_unlabelled]
    return f"Under the recipe {' or '.join(names)}, a site can take part without labels."


def _unlabelled(example: Example) -> Example:
    """A box or a key frame is an annotation too."""
    return replace(example, labels=None, boxes=(), marks=(), key_picture=None)


def read_dataset(home: SiteHome, source: DataSource, study: Study, progress: Progress) -> Dataset:
    dataset = load_site(source.folder, study, home.cache, progress, site_file=source.site_file)
    if not source.cut:
        return dataset
    part, parts = source.cut
    held = [each for each in dataset.examples if part_of(each.patient, parts) == part]
    return replace(dataset, examples=held)


def cases_of(labelled: Sequence[Example], study: Study) -> Labels:
    truth = np.zeros((len(labelled), len(study.classes)), bool)
    for row, example in zip(truth, labelled, strict=True):
        row[list(example.labels or ())] = True
    patients = np.unique([example.patient for example in labelled], return_inverse=True)[1]
    return Labels(patients, truth)
