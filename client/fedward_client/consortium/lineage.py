"""Which of a site's patients shaped a starting release, and what part each has after it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedward_client.data.dataset import Dataset, Example
from fedward_client.data.patients import Patient, Patients, shared_ids
from fedward_client.data.splitting import splits_of
from fedward_client.data.study_data import StudyData, taking_part
from fedward_client.drift.known import Known
from fedward_client.home import SiteHome, StudyFolder
from fedward_core.errors import InputError
from fedward_core.study.config import Study
from fedward_core.study.splits import Split, part_of


def imported_studies(home: SiteHome) -> Path:
    """Where a simulated site keeps what it has been told of earlier simulations."""
    return home.path / "earlier"


def ancestor_folders(home: SiteHome, study: Study) -> list[StudyFolder]:
    """Those of the studies behind `start_from` that used this site's patients, newest first."""
    if not study.start_from:
        return []
    imported = map(StudyFolder, sorted(imported_studies(home).glob("*/")))
    known = [folder for folder in (*home.studies(), *imported) if folder.patients.exists()]
    key, found = home.identity().public_key, []
    for ancestor in study.start_from.lineage:
        expected = home.study(ancestor.charter)
        own = [folder for folder in known if folder.path.name == expected.path.name]
        if not own and key in ancestor.sites.values():
            raise InputError(
                f"The site cannot tell which patients shaped '{ancestor.name}': "
                f"{expected.patients} is missing.",
                "Restore it from a backup, or decline this study.",
            )
        released = (folder for folder in known if ancestor.base and folder.has_release())
        found += own + [each for each in released if each.manifest().digest() == ancestor.base]
    return found


def unknown_among(
    examples: Sequence[Example], studies: Sequence[Sequence[Patient]]
) -> list[Example]:
    """The examples of patients whom none of `studies` has, under any id or in any copy."""
    listed = [patient for patients in studies for patient in patients]
    known = Known(
        patient_ids={name for patient in listed for name in patient.ids},
        pictures=[picture for patient in listed for picture in patient.pictures],
    )
    # A new sheet may have renamed a patient whom the DICOM header still names.
    ids = known.patient_ids - shared_ids(studies)
    renamed = {each.patient for each in examples if each.ids & ids}
    return [examples[i] for i in known.new_among(examples) if examples[i].patient not in renamed]


def data_after_release(home: SiteHome, dataset: Dataset, study: Study) -> StudyData:
    """For a study with `start_from`. Those who shaped the release can only train."""
    taking_part(dataset, study, home.policy().min_patients)
    # Being tested with `rounds: 0` changes nothing for a patient.
    folders = [each for each in ancestor_folders(home, study) if not _is_a_test(each)]
    earlier = [Patients.load(folder.patients).patients for folder in folders]
    labelled = {each.patient for each in dataset.examples if each.labels is not None}
    shapers = [[each for each in patients if each.split != Split.TEST] for patients in earlier]
    unseen = labelled & {each.patient for each in unknown_among(dataset.examples, shapers)}
    usual = splits_of(dataset.examples, study)
    if study.rounds:
        new = {each.patient for each in unknown_among(dataset.examples, earlier)}
        splits = _for_training(dataset, study, {p: usual[p] for p in labelled}, unseen, new)
    else:
        splits = {p: Split.TEST for p in unseen if not study.test_from or usual[p] is Split.TEST}
        if not splits:
            since = f" or were first examined before {study.test_from}" * bool(study.test_from)
            raise InputError(
                f"No patient here can test the release: all {len(labelled)} shaped it{since}.",
                "Add recent labelled patients, or ask for a study without this site.",
            )
    kept = [each for each in dataset.examples if each.patient in splits]
    left_out = len(labelled - splits.keys())
    return StudyData(replace(dataset, examples=kept), study, splits.__getitem__, left_out)


def _for_training(
    dataset: Dataset, study: Study, usual: dict[str, Split], unseen: set[str], new: set[str]
) -> dict[str, Split]:
    """A shaper trains, unless the site has set them aside: then they stay out."""
    assert study.start_from is not None
    declared = {each.patient for each in dataset.examples if each.split not in (None, Split.TRAIN)}
    fixed = declared | {p for p, split in usual.items() if study.test_from and split is Split.TEST}
    # An earlier test patient stays one, unless the site or a date now says who tests.
    says_who_tests = study.test_from or any(each.split is Split.TEST for each in dataset.examples)
    tested = set() if says_who_tests else unseen - new - fixed
    # Only the unseen can calibrate, so half of those who would train do that instead.
    half = {patient for patient in unseen if part_of(f"{study.start_from.manifest} {patient}", 2)}
    spared = {patient for patient in half if usual[patient] is Split.TRAIN}
    if any(each.split is Split.CALIBRATION for each in dataset.examples):
        spared, half = set(), set()
    calibrating = sum(usual[p] is Split.CALIBRATION or p in spared for p in unseen - tested)
    # Under `epsilon`, no patient's split may depend on how many others there are.
    must_spare = study.epsilon or 2 * calibrating < len(tested)
    splits = {}
    for patient, split in usual.items():
        if patient in tested:
            splits[patient] = Split.CALIBRATION if must_spare and patient in half else Split.TEST
        elif patient in unseen:
            splits[patient] = Split.CALIBRATION if patient in spared else split
        elif patient not in fixed:
            splits[patient] = Split.TRAIN
    return splits


def _is_a_test(folder: StudyFolder) -> bool:
    charter = folder.charter()
    return bool(charter and charter.only_tests)
