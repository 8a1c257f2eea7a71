"""A site's examples, split by patient for one study."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from fedward_client.data.dataset import Dataset, Example, Owner
from fedward_client.data.load import load_site
from fedward_client.data.patients import record_patients
from fedward_client.data.pin import Pin
from fedward_client.data.splitting import splits_of
from fedward_client.home import DataSource, SiteHome, StudyFolder
from fedward_client.tasks import task_part
from fedward_core.arrays import Flags, Pixels
from fedward_core.errors import InputError
from fedward_core.files import sha256, write_csv
from fedward_core.progress import Progress
from fedward_core.study.config import Study
from fedward_core.study.splits import Split, part_of
from fedward_core.training.data import Labels, Sample, SplitData
from fedward_strategies.recipes import RECIPES, options_class, options_of


class StudyData:
    """A site's examples, and the part of one study that each serves."""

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
        self._study = study
        self._split = split or serving_splits(dataset.examples, study).__getitem__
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
        self.serving = dict(self.indices)
        """Like `indices`, but cross-fitted training examples validate and calibrate too."""
        for part in (Split.VALIDATION, Split.CALIBRATION) if study.is_cross_fitted else ():
            self.serving[part] = self.indices[Split.TRAIN] + self.indices[part]
        self.cases = {split: cases_of(self.at(self.serving[split]), study) for split in Split}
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
        sample = cache(self._sample)  # A cross-fitted example serves three splits.
        samples = {split: list(map(sample, self.serving[split])) for split in Split}
        return SplitData(self.cases, samples, list(map(sample, self.unlabelled)))

    def _sample(self, index: int) -> Sample:
        dataset, example = self.dataset, self.dataset.examples[index]
        if sample_of := task_part(self._study, "sample"):
            sample: Sample = sample_of(dataset, index, self._study)
            return sample
        key_frames = partial(dataset.key_frames, index) if example.marks else None
        frames = partial(dataset.pixels, index)
        is_outlined = self._study.find_lesions and (example.boxes or _has_lesion(dataset, index))
        return Sample(
            example.patient,
            frames,
            key_frames,
            example.marks,
            example.footage,
            partial(_outlined, dataset, index) if is_outlined else None,
            (example.picture.source, example.digest),
        )

    @property
    def patient_count(self) -> int:
        """Those with labels."""
        return sum(map(self.patients_at, self.indices.values()))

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
                *_further_facts(e, split, self._study),
            )
            for split, each in self.summed().items()
            for e in each
        ]
        return sha256(json.dumps(rows).encode())

    def write_splits(self, path: Path) -> None:
        rows = ((e.file, e.patient, self._split(e.patient)) for e in self.dataset.examples)
        write_csv(path, ("file", "patient", "split"), rows)

    def record_in(self, folder: StudyFolder) -> None:
        """Note who serves which part of the study, for its staff and for a later withdrawal."""
        self.write_splits(folder.splits)
        record_patients(folder, self.summed(), self.at(self.drift_only))


def read_study_data(
    home: SiteHome,
    source: DataSource,
    study: Study,
    progress: Progress,
    approved: str | None = None,
    pin: Pin | None = None,
) -> StudyData:
    dataset = read_dataset(home, source, study, progress, pin)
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


def read_dataset(
    home: SiteHome, source: DataSource, study: Study, progress: Progress, pin: Pin | None = None
) -> Dataset:
    dataset = load_site(
        source.folder, study, home.cache, progress, site_file=source.site_file, pin=pin
    )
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
    if study.unit == "image":
        return Labels(patients, truth)
    names = [json.dumps(unit_of(example, study)) for example in labelled]
    return Labels(patients, truth, np.unique(names, return_inverse=True)[1])


def unit_of(example: Example | Owner, study: Study) -> tuple[str, str, str]:
    """The patient, examination and file that name what the example's answer is about."""
    if study.unit == "patient":
        return example.patient, "", ""
    is_of_exam = study.unit == "exam" and example.exam
    return example.patient, example.exam, "" if is_of_exam else example.file


def serving_splits(examples: Sequence[Example], study: Study) -> dict[str, Split]:
    """Cross-fitting needs no patients set aside, other than those that the site sets aside."""
    splits = splits_of(examples, study)
    kept = {each.patient for each in examples if each.split not in (None, Split.TRAIN)}
    if not study.is_cross_fitted:
        spare = Split.VALIDATION if study.patience else options_of(study).spare_validation
        return {
            patient: spare if split is Split.VALIDATION and patient not in kept else split
            for patient, split in splits.items()
        }
    return {
        patient: split if split is Split.TEST or patient in kept else Split.TRAIN
        for patient, split in splits.items()
    }


def _further_facts(example: Example, split: Split, study: Study) -> tuple[object, ...]:
    """What a first-edition approval did not cover."""
    masks = [mask.pixel_hash for mask in example.masks]
    measured = (example.number, example.view, example.phase) if study.target else ()
    return () if study.edition == 1 else (split, example.exam, example.boxes, masks, *measured)


def _has_lesion(dataset: Dataset, index: int) -> bool:
    outline = dataset.outline(index)
    return outline is not None and bool(outline.any())


def _outlined(dataset: Dataset, index: int) -> tuple[Pixels, Flags]:
    """Without an outline, a lesion is taken to be the ellipse in its box."""
    pixels = dataset.key_pixels(index)
    if (outline := dataset.outline(index)) is not None and outline.any():
        return pixels, outline > 0
    down, across = np.indices(pixels.shape[:2]) + 0.5
    inside = [
        np.hypot((2 * across - x0 - x1) / (x1 - x0), (2 * down - y0 - y1) / (y1 - y0)) <= 1
        for x0, y0, x1, y1 in dataset.examples[index].boxes
    ]
    return pixels, np.logical_or.reduce(inside)
