"""One drift check of a folder of recent patients, from the files to the report."""

from datetime import datetime
from pathlib import Path

import numpy as np

from fedward_client.data.study_data import cases_of
from fedward_client.drift.batch import Batch, ScoredBatch, read_folder
from fedward_client.drift.causes import most_unusual
from fedward_client.drift.coverage import coverage_of
from fedward_client.drift.examples import earlier_thumbnails, thumbnails, typical_rows
from fedward_client.drift.findings import Findings, UnusualImage, broken_promises, skipped_files
from fedward_client.drift.history import Budget, DriftCheck, DriftHistory
from fedward_client.drift.reference import load_reference
from fedward_client.drift.report import Page, write_report
from fedward_client.drift.since_calibration import SinceCalibration, since_calibration
from fedward_client.drift.withdrawal import REPORTS_FOLDER
from fedward_client.home import SiteHome
from fedward_client.inference.decision_rule import rule_for
from fedward_client.inference.decisions import Decisions, decide
from fedward_client.inference.predictor import Predictor
from fedward_client.inference.releases import released_study, site_name
from fedward_client.tasks import task_part
from fedward_core.arrays import Floats
from fedward_core.errors import InputError
from fedward_core.files import encodable, sha256
from fedward_core.progress import Progress, silent
from fedward_core.study.config import Study
from fedward_core.study.release import Estimate, Thresholds, read_release
from fedward_strategies.drift.budget import MAX_LOOKS_PER_YEAR, Verdict
from fedward_strategies.drift.federation import FederationDistance, federation_distance
from fedward_strategies.statistics.decision import NEGATIVE, ScoredUnits, any_in_unit, decided
from fedward_strategies.statistics.metrics import patient_rate
from fedward_strategies.statistics.task import task_of


def report_drift(
    folder: Path,
    home: Path,
    looks_per_year: int | None = None,
    site_file: Path | None = None,
    progress: Progress = silent,
    study: str | None = None,
) -> Findings:
    """`study` is a name or an id. `looks_per_year` stays until changed."""
    if looks_per_year is not None and not 1 <= looks_per_year <= MAX_LOOKS_PER_YEAR:
        raise InputError(
            f"{looks_per_year} checks a year cannot be planned.",
            f"Give a number from 1 to {MAX_LOOKS_PER_YEAR}, such as 12 for monthly reports.",
        )
    site = SiteHome(home)
    study_folder = released_study(site, study)
    release = read_release(study_folder.release)
    manifest = release.manifest
    reference = load_reference(study_folder.drift, manifest)
    rule = rule_for(manifest, home)
    calibration = rule.site
    assert calibration is not None, "a rule for a home has the site's calibration"
    thresholds, decision, predictor = rule.thresholds, rule.decision, Predictor(release, rule.own)
    batch = Batch.of(read_folder(folder, site, release.study, site_file, progress), reference.known)
    outputs, own = predictor.shared_and_own(batch.dataset, batch.indices, progress)
    progress("Comparing", 0, 1)
    scans = ScoredBatch.of(batch.dataset, batch.indices, batch.patients, outputs)

    checks = DriftHistory(study_folder.drift)
    # Against other calibration patients, the same batch is another test.
    comparison = sha256(f"{batch.digest} {reference.digest}".encode())
    earlier = checks.at(comparison)
    # The batch seeds the test and keeps its first plan, so asking again cannot change the answer.
    plan = earlier.looks_per_year if earlier else looks_per_year or checks.standing_plan()
    random = np.random.default_rng(int(batch.digest, 16))
    change = since_calibration(reference, scans, task_of(release.study), plan, random)
    federation = None
    if batch.indices:
        # Being like its own training images excuses only a site that had a part in the thresholds.
        training = reference.training if calibration.is_member else None
        federation = federation_distance(
            outputs, batch.patients, manifest.calibration, release.study, training
        )
    examples, unusual = batch.examples, most_unusual(reference, scans)
    if of_task := task_part(release.study, "drift"):
        found = of_task(predictor.own_network, manifest, rule, batch, outputs, progress)
        coverage, referred = found
    else:
        answers = decide(own, manifest, thresholds)
        coverage = coverage_of(
            examples, outputs.logits, own.logits, manifest, thresholds, decision, answers.unfamiliar
        )
        referred = _referred(batch, own.logits, answers, release.study, decision)
    check = earlier or _new_check(folder, batch, comparison, plan, change, federation)
    # Labels may come later than the first check. Taking them away again lifts no alarm.
    if coverage:
        check = check.model_copy(update={"promise_failed": bool(broken_promises(coverage))})
    # A stored check changes only if that raises or lifts the site's alarm, which `drift` keeps up.
    if earlier is None or (check != earlier and check.verdict != Verdict.DRIFT):
        checks.record(check)
    history = [*(each for each in checks.all() if each.time < check.time), check]

    findings = Findings(
        study=release.study.name,
        study_id=study_folder.path.name,
        is_member=study_folder.approval.exists(),
        verdict=check.verdict,
        p_value=check.p_value,
        effect_size=check.effect_size,
        patients=check.patients,
        reference_patients=reference.scans.patient_count,
        patients_left_out=batch.patients_left_out,
        images=len(examples),
        images_without_patient_id=sum(not example.has_patient_id for example in examples),
        change=change,
        federation=federation,
        coverage=coverage,
        referred=referred,
        unusual=[
            UnusualImage(
                file=encodable(examples[row].file), scanner=scans.scanners[row], beyond=beyond
            )
            for row, beyond in unusual.items()
        ],
        budget=Budget.after(history),
        repeated=earlier is not None,
        skipped=skipped_files(batch.dataset),
        report=study_folder.drift.absolute() / REPORTS_FOLDER / f"{check.name}.html",
    )
    whitening = reference.whitening
    page = Page(
        site=site_name(site),
        manifest=manifest,
        reference=reference.scans,
        new=scans,
        earlier=earlier_thumbnails(study_folder, site.cache, manifest.preprocessing, whitening),
        recent=thumbnails(batch, typical_rows(scans, whitening)),
        unusual=thumbnails(batch, list(unusual)),
        history=history,
    )
    write_report(findings, page)
    return findings


def _referred(
    batch: Batch, logits: Floats, answers: Decisions, study: Study, decision: Thresholds | None
) -> Estimate | None:
    """Under a clinical question, whatever is not ruled out goes to a clinician."""
    if not (decision and batch.indices):
        return patient_rate(answers.referred.mean(axis=1), batch.patients)
    units = ScoredUnits.of(logits, cases_of(batch.examples, study), study)
    calls = decided(units.log_odds, decision, any_in_unit(answers.unfamiliar, units.of_example))
    return patient_rate(calls != NEGATIVE, units.patients)


def _new_check(
    folder: Path,
    batch: Batch,
    comparison: str,
    plan: int,
    change: SinceCalibration | None,
    federation: FederationDistance | None,
) -> DriftCheck:
    return DriftCheck(
        batch=comparison,
        time=datetime.now().astimezone(),
        folder=encodable(str(folder.absolute())),
        looks_per_year=plan,
        patients=batch.patient_count,
        verdict=change.verdict if change else Verdict.TOO_FEW,
        p_value=change.test.p_value if change else None,
        effect_size=change.test.effect_size if change else None,
        grade=federation.grade if federation else None,
    )
