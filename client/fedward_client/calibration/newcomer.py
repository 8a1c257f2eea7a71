"""A hospital that took no part takes a release: its distance, its thresholds and its reference."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedward_client.calibration.site import SiteCalibration
from fedward_client.data.dataset import Example
from fedward_client.data.load import load_site
from fedward_client.data.patients import record_patients
from fedward_client.data.study_data import cases_of
from fedward_client.drift.batch import Batch, read_folder
from fedward_client.drift.findings import SkippedFile, skipped_files
from fedward_client.drift.known import Known
from fedward_client.drift.reference import save_reference
from fedward_client.evaluation.report import write_site_report
from fedward_client.evaluation.results import FOLDS, SiteResults, Tested, site_results
from fedward_client.home import SiteHome, StudyFolder
from fedward_client.inference.decision_rule import rule_for
from fedward_client.inference.predictor import Predictor
from fedward_client.inference.releases import keep_monitoring
from fedward_client.tasks import task_part
from fedward_core.arrays import Flags, Integers
from fedward_core.errors import InputError
from fedward_core.progress import Progress, silent
from fedward_core.protocol.identity import fingerprint
from fedward_core.records import Record
from fedward_core.study.release import Manifest, copy_release, read_release
from fedward_core.study.splits import Split
from fedward_core.training.data import Outputs
from fedward_strategies.drift.federation import FederationDistance, federation_distance
from fedward_strategies.statistics.conformal import outcome_names, prediction_sets
from fedward_strategies.statistics.decision import ScoredUnits, decided
from fedward_strategies.statistics.fitness import failures_at_a_site
from fedward_strategies.statistics.task import task_of


class Calibrated(Record):
    """As JSON, it is the output of `fedward calibrate --json`."""

    study: str
    study_id: str
    coordinator: str
    """The fingerprint of the key that signed the release."""
    patients: int
    labelled_patients: int
    federation: FederationDistance
    results: SiteResults
    unfit_reasons: tuple[str, ...]
    """The release's, and this hospital's own. With any, `predict` refers everything here."""
    notes: tuple[str, ...]
    skipped: tuple[SkippedFile, ...]
    report: Path


def calibrate(
    release_folder: Path,
    folder: Path,
    home: Path,
    site_file: Path | None = None,
    replace: bool = False,
    progress: Progress = silent,
) -> Calibrated:
    """The model saw none of these patients, so all that have labels calibrate.

    With no label at all, the shared thresholds stay, and every patient is the drift reference.
    """
    release, site = read_release(release_folder), SiteHome(home)
    manifest, study = release.manifest, release.study
    place = site.study(manifest.charter.digest())
    if place.approval.exists():
        raise InputError(
            f"The site in {home} is a member of this study, which calibrates it.",
            "Use `fedward predict --home` as it is, or give another --home for another hospital.",
        )
    dataset = read_folder(folder, site, study, site_file, progress)
    if any(skip.blocking for skip in dataset.skipped):
        # A label that is lost unnoticed would bias the thresholds, so this refuses as a study does.
        dataset = load_site(folder, study, site.cache, progress, site_file=site_file)
    batch = Batch.of(dataset, Known(patient_ids=frozenset(), pictures=()))
    predictor = Predictor(release)
    outputs = predictor.outputs(dataset, batch.indices, progress)
    federation = federation_distance(outputs, batch.patients, manifest.calibration, study)

    everyone = batch.examples
    labelled = [row for row, example in enumerate(everyone) if example.labels is not None]
    examples, theirs = [everyone[row] for row in labelled], outputs.among(np.array(labelled, int))
    write_report = write_site_report
    if of_task := task_part(study, "newcomer"):
        places = [batch.indices[row] for row in labelled]
        found = of_task(predictor.own_network, manifest, dataset, places, theirs, progress)
        calibration, results, write_report = found
    else:
        calibration, results = _calibrated_and_tested(manifest, examples, theirs)
    if not replace:
        _require_nothing_lost(place, calibration)

    kept = labelled or list(range(len(everyone)))
    indices = {Split.CALIBRATION: [batch.indices[row] for row in kept]}
    save_reference(
        place.drift,
        manifest,
        dataset,
        indices,
        {Split.CALIBRATION: outputs.among(np.array(kept, int))},
    )
    record_patients(place, {Split.CALIBRATION: [everyone[row] for row in kept]})
    calibration.save(place.calibration, private=True)
    results.save(place.results, private=True)
    report = write_report(site, place, manifest, results, federation)
    keep_monitoring(site)
    # Last, since a study's folder is in use once it has a release.
    copy_release(release_folder, place.release)
    rule = rule_for(manifest, home)
    return Calibrated(
        study=study.name,
        study_id=place.path.name,
        coordinator=fingerprint(manifest.charter.coordinator),
        patients=batch.patient_count,
        labelled_patients=len({each.patient for each in examples}),
        federation=federation,
        results=results,
        unfit_reasons=rule.unfit_reasons,
        notes=rule.notes,
        skipped=skipped_files(dataset),
        report=report,
    )


def _calibrated_and_tested(
    manifest: Manifest, examples: Sequence[Example], outputs: Outputs
) -> tuple[SiteCalibration, SiteResults]:
    study, tested = manifest.charter.study, _cross_validated(manifest, examples, outputs)
    cases = cases_of(examples, study)
    calibration = SiteCalibration.fit(manifest, None, tested.own_logits, cases)
    failures = tuple(failures_at_a_site(tested.own_logits, cases, study))
    calibration = calibration.model_copy(update={"unfit_reasons": failures})
    results = site_results(manifest, calibration, {Split.CALIBRATION: examples}, tested)
    return calibration.model_copy(update={"unfit_reasons": results.unfit_reasons}), results


def _cross_validated(manifest: Manifest, examples: Sequence[Example], outputs: Outputs) -> Tested:
    """Each patient's sets come from the other folds' thresholds, or coverage would be flattered."""
    study = manifest.charter.study
    cases = cases_of(examples, study)
    folds = [cases.patients % FOLDS == fold for fold in range(FOLDS)]
    calibrations = [
        SiteCalibration.fit(manifest, None, outputs.logits[~held], cases.among(~held))
        for held in folds
    ]

    def own_sets(confidence: float, strict: bool) -> Flags:
        sets = np.zeros((len(cases), len(outcome_names(study))), bool)
        for held, calibration in zip(folds, calibrations, strict=True):
            thresholds = calibration.thresholds(manifest, confidence, strict)
            sets[held] = prediction_sets(outputs.logits[held], thresholds, task_of(study))
        return sets

    def own_calls(units: ScoredUnits, doubtful: Flags) -> Integers:
        each = [
            decided(units.log_odds, c.decision_thresholds(manifest), doubtful) for c in calibrations
        ]
        return np.asarray(np.array(each)[units.patients % FOLDS, np.arange(len(doubtful))])

    return Tested(examples, outputs, outputs.logits, own_sets, own_calls)


def _require_nothing_lost(place: StudyFolder, new: SiteCalibration) -> None:
    if not place.has_release():
        return
    earlier = SiteCalibration.load(place.calibration)
    if earlier.histograms != new.histograms and any(row[-1] for row in earlier.histograms):
        raise InputError(
            "This home is already calibrated for the release, on other labelled patients.",
            "Add --replace to calibrate on this folder instead, or watch it with `fedward drift`.",
        )
