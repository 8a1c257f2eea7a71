"""A site's part in a recalibration: which patients are new, and what it keeps of the model."""

from dataclasses import replace

import numpy as np

from fedward_client.calibration.site import SiteCalibration
from fedward_client.consortium.lineage import ancestor_folders, data_after_release, unknown_among
from fedward_client.data.patients import Patients
from fedward_client.data.pin import read_pin
from fedward_client.data.study_data import StudyData, read_dataset, read_study_data
from fedward_client.drift.reference import Rows
from fedward_client.home import Approval, DataSource, SiteHome, StudyFolder
from fedward_client.training.personalisation import Personalisation
from fedward_core.errors import InputError
from fedward_core.progress import Progress
from fedward_core.study.charter import Charter
from fedward_core.study.splits import Split, recalibration_splits

_ONLY_KNOWN = {"split": Split.VALIDATION}
"""The split that a drift report recognises, and neither whitens by nor compares with."""


def read_data_for(
    home: SiteHome, source: DataSource, charter: Charter, progress: Progress, *, pinned: bool = True
) -> StudyData:
    """The patients who take part. In a recalibration, only those never summed for its model.

    While `pinned`, an approved study sees nothing that was added to the folder since.
    """
    study, folder = charter.study, home.study(charter.digest())
    pin = read_pin(folder.path) if pinned and folder.may_be_summed() else None
    if charter.starts_from:
        return data_after_release(home, read_dataset(home, source, study, progress, pin), study)
    if charter.base is None:
        approved = Approval.load(folder.approval).data_digest if folder.may_be_summed() else None
        return read_study_data(home, source, study, progress, approved if pinned else None, pin)
    dataset = read_dataset(home, source, study, progress, pin)
    earlier = _summed_for_the_model(home, charter)
    summed = [Patients.load(f.patients).patients for f in earlier + ancestor_folders(home, study)]
    new = [each for each in unknown_among(dataset.examples, summed) if each.labels is not None]
    labelled = {each.patient for each in dataset.examples if each.labels is not None}
    left_out = len(labelled - {each.patient for each in new})
    if pinned and folder.may_be_summed() and folder.patients.exists():
        # Whoever has become new since, by another study's being declined, was not approved.
        recorded = Patients.load(folder.patients).patients
        files = {file for patient in recorded for file in patient.files}
        new = [each for each in new if each.picture.source in files]
    splits = recalibration_splits({each.patient for each in new}, study.seed)
    if len(splits) < (needed := home.policy().min_patients):
        freeing = "".join(
            f" {each.path.name} has not begun, so declining it frees its patients."
            for each in earlier
            if not each.has_begun()
        )
        raise InputError(
            f"New labelled patients are too few: have {len(splits)}, need {needed}. Another "
            f"{left_out} in {source.folder} are in an earlier study of this model.",
            f"Add recent labelled patients, or decline this recalibration.{freeing}",
        )
    return StudyData(replace(dataset, examples=new), study, splits.__getitem__, left_out)


def keep_personalisation(home: SiteHome, charter: Charter) -> None:
    """The one that the site chose in training. A site that did not train has the shared model."""
    folder, model = home.study(charter.digest()), charter.initial_weights
    if Personalisation.load(folder.path, model):
        return
    own, trained = Personalisation(), home.base_study(charter)
    if trained and trained.has_release():
        own = SiteCalibration.load(trained.calibration).own_model(trained.path, trained.manifest())
    own.save(folder.path, model)


def keep_earlier_patients(home: SiteHome, charter: Charter) -> None:
    """Add them to the new drift reference, in which only the new patients calibrate.

    Training patients give the whitening, and nobody that the model has seen counts as recent.
    """
    drift = home.study(charter.digest()).drift
    parts = [Rows.load(drift)]
    entries = list(parts[0].entries)
    for folder in filter(StudyFolder.has_release, _summed_for_the_model(home, charter)):
        rows = Rows.load(folder.drift)
        # An earlier recalibration's other rows are copies.
        parts.append(rows.of_split(Split.CALIBRATION) if folder.manifest().charter.base else rows)
        entries += [
            each if each.split == Split.TRAIN else each.model_copy(update=_ONLY_KNOWN)
            for each in parts[-1].entries
        ]
    arrays = {name: np.concatenate([p.arrays[name] for p in parts]) for name in parts[0].arrays}
    Rows(parts[0].release, entries, arrays).save(drift)


def _summed_for_the_model(home: SiteHome, charter: Charter) -> list[StudyFolder]:
    """By the weights, which stay the same under whatever base a coordinator signs."""

    def weights_of(folder: StudyFolder) -> str | None:
        other = folder.charter()
        if other and other.only_tests:
            return None  # Its patients stay eligible.
        if folder.has_release():
            return folder.manifest().weights
        return other.initial_weights if other and other.base else None

    this, trained = home.study(charter.digest()), home.base_study(charter)
    earlier = [
        folder
        for folder in home.studies()
        if folder not in (this, trained)
        and folder.may_be_summed()
        and weights_of(folder) == charter.initial_weights
    ] + ([trained] if trained else [])
    for folder in earlier:
        if not folder.patients.exists():
            raise InputError(
                f"The site cannot tell which patients are new: {folder.patients} is missing.",
                "Restore it from a backup, or decline this recalibration.",
            )
    return earlier
