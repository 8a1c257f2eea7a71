"""One look at a folder of recent patients, from the files to the report."""

from datetime import datetime
from pathlib import Path

import numpy as np

from fedward_client.data import listed, load_batch
from fedward_client.decisions import decide
from fedward_client.drift.batch import Batch
from fedward_client.drift.coverage import coverage_of
from fedward_client.drift.findings import Findings, SkippedFile, UnusualImage
from fedward_client.drift.forget import REPORTS_FOLDER, marks_of
from fedward_client.drift.looks import Budget, Look, Looks
from fedward_client.drift.reference import Reference, load_reference, printable
from fedward_client.drift.report import Page, write_report
from fedward_client.drift.scans import Scans
from fedward_client.drift.since_calibration import SinceCalibration, since_calibration
from fedward_client.drift.unusual import most_unusual
from fedward_client.home import Membership, SiteHome
from fedward_client.predictor import Predictor
from fedward_client.site_calibration import SiteCalibration
from fedward_core.errors import InputError
from fedward_core.files import sha256
from fedward_core.progress import Progress, silent
from fedward_core.release import Release, read_release
from fedward_strategies.drift.budget import MAX_LOOKS_PER_YEAR, Verdict
from fedward_strategies.drift.federation import FederationDistance, federation_distance
from fedward_strategies.metrics import patient_rate


def report_drift(
    folder: Path,
    home: Path,
    looks_per_year: int | None = None,
    site_file: Path | None = None,
    progress: Progress = silent,
) -> Findings:
    """Under the release that the site finished last. `looks_per_year` stays until changed."""
    _check(folder, home, looks_per_year)
    site = SiteHome(home)
    study_folder = site.finished_study()
    release = read_release(study_folder.release)
    manifest, study = release.manifest, release.study
    reference = load_reference(study_folder.drift, manifest)
    calibration = SiteCalibration.load(study_folder.calibration)
    thresholds = calibration.thresholds(manifest, study.confidence)
    predictor = Predictor(release, calibration.own_model(study_folder.path, manifest))
    batch = _read(folder, site, release, reference, site_file, progress)
    outputs, own = predictor.shared_and_own(batch.dataset, batch.indices, progress)
    progress("Comparing", 0, 1)
    scans = Scans.of(batch.dataset, batch.indices, batch.patients, outputs)

    looks = Looks(study_folder.drift)
    # Against other calibration patients, the same batch is another test.
    comparison = sha256(f"{batch.digest} {reference.digest}".encode())
    earlier = looks.at(comparison)
    # The batch seeds the test and keeps its first plan, so asking again cannot change the answer.
    plan = earlier.looks_per_year if earlier else looks_per_year or looks.standing_plan()
    random = np.random.default_rng(int(batch.digest, 16))
    change = since_calibration(reference, scans, study.multi_label, plan, random)
    federation = None
    if batch.indices:
        federation = federation_distance(
            outputs, batch.patients, manifest.calibration, study.multi_label
        )
    look = earlier or _new_look(folder, batch, comparison, plan, change, federation)
    looks.record(look)
    history = [each for each in looks.all() if each.time <= look.time]

    examples, unusual = batch.examples, most_unusual(reference, scans)
    referred = decide(own, manifest, thresholds).referred.mean(axis=1)
    findings = Findings(
        verdict=look.verdict,
        p_value=look.p_value,
        effect_size=look.effect_size,
        patients=look.patients,
        reference_patients=reference.scans.patient_count,
        patients_left_out=batch.patients_left_out,
        images=len(examples),
        images_without_patient_id=sum(not example.has_patient_id for example in examples),
        change=change,
        federation=federation,
        coverage=coverage_of(examples, outputs.logits, own.logits, manifest, thresholds),
        referred=patient_rate(referred, batch.patients),
        unusual=[
            UnusualImage(
                file=printable(examples[row].file), scanner=scans.scanners[row], beyond=beyond
            )
            for row, beyond in unusual.items()
        ],
        budget=Budget.after(history),
        repeated=earlier is not None,
        skipped=[
            SkippedFile(file=printable(each.file), reason=printable(each.reason))
            for each in batch.dataset.skipped
        ],
        report=study_folder.drift.absolute() / REPORTS_FOLDER / f"{look.name}.html",
    )
    pictures = [
        (batch.dataset.key_pixels(batch.indices[row]), marks_of(examples[row])) for row in unusual
    ]
    name = Membership.load(site.membership).name
    write_report(findings, Page(name, manifest, reference.scans, scans, pictures, history))
    return findings


def _check(folder: Path, home: Path, looks_per_year: int | None) -> None:
    if not folder.is_dir():
        fault = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {fault}.", "Give the folder that holds the recent images.")
    if home.resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"The site's home {home} lies inside {folder}, which is never written to.",
            "Give a folder that holds only the recent images.",
        )
    if looks_per_year is not None and not 1 <= looks_per_year <= MAX_LOOKS_PER_YEAR:
        raise InputError(
            f"{looks_per_year} looks a year cannot be planned.",
            f"Give a number from 1 to {MAX_LOOKS_PER_YEAR}, such as 12 for monthly reports.",
        )


def _read(
    folder: Path,
    site: SiteHome,
    release: Release,
    reference: Reference,
    site_file: Path | None,
    progress: Progress,
) -> Batch:
    dataset = load_batch(folder, release.study, site.cache, progress, site_file=site_file)
    if not dataset.examples:
        raise InputError(
            f"{folder} holds no usable image or clip.\n{listed(dataset.skipped)}",
            f"Give a folder of recent {release.study.modality} images.",
        )
    return Batch.of(dataset, reference.known)


def _new_look(
    folder: Path,
    batch: Batch,
    comparison: str,
    plan: int,
    change: SinceCalibration | None,
    federation: FederationDistance | None,
) -> Look:
    return Look(
        batch=comparison,
        time=datetime.now().astimezone(),
        folder=printable(str(folder.absolute())),
        looks_per_year=plan,
        patients=batch.patient_count,
        verdict=change.verdict if change else Verdict.TOO_FEW,
        p_value=change.test.p_value if change else None,
        effect_size=change.test.effect_size if change else None,
        grade=federation.grade if federation else None,
    )
