"""Withdraws a patient: from the caches, the PACS spool, drift references and later studies."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from fedward_client.consent.approval import decline
from fedward_client.data.patients import Patient, Patients, shared_ids
from fedward_client.data.reading.cache import open_cache
from fedward_client.data.withdrawn import Withdrawn, read_withdrawn
from fedward_client.drift.reference import INDEX_FILE, Rows
from fedward_client.drift.withdrawal import Forgotten, forget_patient, is_shown
from fedward_client.home import SiteHome, StudyFolder
from fedward_client.pacs.spool import spools_of
from fedward_client.training import strategy_state
from fedward_client.training.features.store import FeatureStore
from fedward_core.errors import InputError
from fedward_core.files import locked
from fedward_core.study.charter import study_id
from fedward_core.study.splits import Split

SHAPED = {
    Split.TRAIN: "the weights",
    Split.VALIDATION: "the choice of round and the temperature",
    Split.CALIBRATION: "the thresholds and baselines",
    Split.TEST: "the test figures",
}
"""What a patient in each split has a part in."""


@dataclass(frozen=True)
class Affected:
    """A study that a withdrawn patient was in, and what becomes of it."""

    study: str
    charter: str
    shaped: list[str]
    outcome: str
    """'released', 'stopped' or 'approve again'."""
    release: Path | None


@dataclass(frozen=True)
class Withdrawal:
    """What a withdrawal erased, and the studies that it affects."""

    ids: list[str]
    files: int
    cached_images: int
    """In the image cache, and among those that `fedward pacs` holds."""
    reference_images: int
    reports: list[Path]
    studies: list[Affected]


def withdraw(home: SiteHome, patient: str, *, unseen: bool = False) -> Withdrawal:
    """Safe to repeat, which also finishes one that was cut short."""
    if not patient.strip() or not patient.isprintable():
        raise InputError("That is not a patient's id.", "Give it as the sheet or DICOM has it.")
    if not (home.membership.exists() or home.studies()):
        home.member()
    records = {f: Patients.load(f.patients) for f in home.studies() if f.patients.exists()}
    served = {folder: each.patients for folder, each in records.items()}
    held = {folder: each.patients + each.drift_only for folder, each in records.items()}
    with open_cache(home.cache) as cache, locked(home.withdrawn):
        earlier = read_withdrawn(home.withdrawn)
        received = (spool.sources_of(patient) for spool in spools_of(home))
        ids, files = _identify(patient, cache.sources_of(patient).union(*received), held.values())
        is_known = files or unseen or patient in earlier.ids
        if not (is_known or any(is_shown(each.drift, patient) for each in home.studies())):
            known = {n for each in chain(*held.values()) for n in (each.name, *each.ids)}
            # Only the same id in other capitals: one that differs by a digit is another person's.
            same = sorted(n for n in known if n.casefold() == patient.strip().casefold())
            raise InputError(
                f"No study, report or stored image here has the patient {patient!r}."
                + (f" Did you mean '{same[0]}'?" if same else ""),
                "Check the id. To keep out a patient who is yet to be exported, add --unseen.",
            )
        files = files.union(*map(cache.sources_of, ids - {patient}))
        Withdrawn(ids=earlier.ids | ids, files=earlier.files | files).save(
            home.withdrawn, private=True
        )
        affected = [
            _affected(home, folder, theirs)
            for folder in served
            if not folder.census.exists()
            and (theirs := [each for each in _behind(folder, served) if each.files & files])
        ]
        cached = cache.forget(ids, files)
        cached += sum(spool.forget(ids, files) for spool in spools_of(home))
        FeatureStore(home.cache).forget(files)
        forgotten = [
            each
            for folder in home.studies()
            for each in _forget_in(folder, held.get(folder, ()), ids, files)
        ]
    # A data check's report has a contact sheet. The next check writes it again.
    checks = sorted(home.path.glob("checks/*/report.html"))
    for report in checks:
        report.unlink()
    return Withdrawal(
        ids=sorted(ids),
        files=len(files),
        cached_images=cached,
        reference_images=sum(each.images for each in forgotten),
        reports=sorted({page for each in forgotten for page in each.reports}) + checks,
        studies=affected,
    )


def _identify(
    patient: str, files: set[str], studies: Collection[Sequence[Patient]]
) -> tuple[set[str], set[str]]:
    """All of the patient's ids and files, since each study's sheet may name them differently."""
    everyone = [each for patients in studies for each in patients]
    theirs = [each for each in everyone if patient in (each.name, *each.ids) or each.files & files]
    ids = {patient} | {name for each in theirs for name in each.ids} - shared_ids(studies)
    theirs += [each for each in everyone if each.ids & ids]
    return ids, files.union(*(each.files for each in theirs))


def _forget_in(
    folder: StudyFolder, patients: Sequence[Patient], ids: set[str], files: set[str]
) -> list[Forgotten]:
    """Where files have no id, each study knows the patient by another name."""
    theirs = [each for each in patients if each.files & files]
    entries = Rows.load(folder.drift).entries if (folder.drift / INDEX_FILE).exists() else ()
    names = {each.name for each in theirs} | {
        e.patient for e in entries if e.picture.source in files
    }
    # A test patient is not in the reference, and a report may show their image under any name.
    pictures = [picture.pixel_hash for each in theirs for picture in each.pictures]
    return [forget_patient(folder.drift, name, pictures) for name in ids | names]


def _behind(folder: StudyFolder, served: Mapping[StudyFolder, Sequence[Patient]]) -> list[Patient]:
    """A release that comes from another also rests on those who shaped that one's weights."""
    base = folder.manifest().charter.base if folder.has_release() else None
    start = folder.manifest().charter.study.start_from if folder.has_release() else None
    lineage = start.lineage if start else ()
    bases, ids = {base, *(each.base for each in lineage)}, {study_id(e.charter) for e in lineage}
    inherited = (
        patient
        for other, patients in served.items()
        if other.path.name in ids or (other.has_release() and other.manifest().digest() in bases)
        for patient in patients
        if patient.split in (Split.TRAIN, Split.VALIDATION)
    )
    return [*served[folder], *inherited]


def _affected(home: SiteHome, folder: StudyFolder, theirs: list[Patient]) -> Affected:
    """A study cannot go on without the patient: its earlier sums would expose the difference."""
    charter = folder.charter()
    splits = {each.split for each in theirs}
    if Split.TRAIN in splits and charter and charter.study.is_cross_fitted and not charter.base:
        splits.add(Split.CALIBRATION)
    shaped = [SHAPED[split] for split in Split if split in splits]
    if folder.has_release():
        outcome = "released"
    else:
        outcome = "stopped" if folder.has_begun() else "approve again"
        decline(home, folder, "A patient in this study's data has withdrawn.")
        for unsent in folder.steps.glob("*.vector"):
            unsent.unlink(missing_ok=True)
        shutil.rmtree(folder.path / strategy_state.FOLDER, ignore_errors=True)
    return Affected(
        study=charter.study.name if charter else folder.path.name,
        charter=charter.digest() if charter else folder.path.name,
        shaped=shaped if outcome != "approve again" else [],
        outcome=outcome,
        release=folder.release if folder.has_release() else None,
    )
