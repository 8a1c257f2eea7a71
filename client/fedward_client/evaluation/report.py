"""A site's own report on a release, as one self-contained page."""

from pathlib import Path

from fedward_client.consent.share import share_of
from fedward_client.drift.plots import distributions
from fedward_client.drift.reference import load_reference
from fedward_client.evaluation import plots
from fedward_client.evaluation.diagnosis_judgement import condition, judge
from fedward_client.evaluation.gain import GAIN_FILE, Gain
from fedward_client.evaluation.judgement import Judgement
from fedward_client.evaluation.results import SiteResults, Unlabelled
from fedward_client.evaluation.sections import sections_in
from fedward_client.evaluation.sharing import SHARED_FILE, write_shared_results
from fedward_client.home import SiteHome, StudyFolder
from fedward_client.inference.decision_rule import consequence
from fedward_client.inference.decisions import decide
from fedward_client.inference.releases import site_name
from fedward_core.files import write_atomic
from fedward_core.protocol.identity import fingerprint
from fedward_core.report import render
from fedward_core.report.plots import reliability, svg_uri
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.release import Manifest
from fedward_core.study.splits import Split
from fedward_strategies.drift.budget import PATIENTS_NEEDED
from fedward_strategies.drift.federation import FederationDistance, federation_distance
from fedward_strategies.shared_results import MEASURES, decision_figures
from fedward_strategies.statistics.conformal import patients_needed
from fedward_strategies.statistics.metrics import patient_rate
from fedward_strategies.statistics.task import task_of

REPORT_FILE = "report.html"


def write_site_report(
    home: SiteHome,
    folder: StudyFolder,
    manifest: Manifest,
    results: SiteResults,
    federation: FederationDistance | None = None,
) -> Path:
    """A newcomer gives its distance from the `federation`. A member has its gain instead."""
    study, task = manifest.charter.study, task_of(manifest.charter.study)
    gain = Gain.load(path) if (path := folder.path / GAIN_FILE).exists() else None
    if not federation:
        write_shared_results(home, folder, manifest, results, gain)
    first = task.reported_classes(len(study.classes)).start
    sets, performance = results.at(study.confidence), results.performance
    is_pictured = sets and sets.coverage.patients >= MIN_PATIENTS
    return write_page(
        "evaluation/report.html",
        home,
        folder,
        manifest,
        results,
        judge(manifest, results, gain, federation),
        federation,
        task=task,
        sets=sets,
        first=first,
        gain=gain,
        condition=condition(study),
        measures=MEASURES,
        decision_figures=decision_figures,
        dots=plots.hundred_patients(results, sets) if sets and is_pictured else None,
        forest=plots.main_forest(study, results) if is_pictured else None,
        roc=performance and plots.roc_curves(results.classes[first:]),
        reliability=performance and svg_uri(reliability(performance)),
        consequence=consequence,
        needed=patients_needed(study.confidence),
    )


def write_pictures_only_report(
    home: SiteHome, folder: StudyFolder, manifest: Manifest, unlabelled: Unlabelled
) -> Path:
    """All that can be said without a label, on the patients that the model never saw."""
    study, reference = manifest.charter.study, load_reference(folder.drift, manifest)
    results = SiteResults.load(folder.results)
    write_shared_results(home, folder, manifest, results, None)
    outputs, patients = reference.scans.outputs, reference.scans.patients
    decisions = decide(outputs, manifest, manifest.calibration.thresholds(study.confidence))
    federation = None
    if len(patients):
        federation = federation_distance(outputs, patients, manifest.calibration, study)
    return write_page(
        "evaluation/unlabelled_report.html",
        home,
        folder,
        manifest,
        results,
        judge(manifest, results, None, federation),
        federation,
        task=task_of(study),
        unlabelled=unlabelled,
        unseen=reference.scans.patient_count,
        referred=patient_rate(decisions.referred.mean(axis=1), patients),
    )


def write_page(
    template: str,
    home: SiteHome,
    folder: StudyFolder,
    manifest: Manifest,
    results: SiteResults,
    judgement: Judgement,
    federation: FederationDistance | None,
    **values: object,
) -> Path:
    """For any task. `template` extends `evaluation/frame.html`, and `values` fill its blocks."""
    baselines = manifest.calibration.baselines
    page = render(
        "fedward_client",
        template,
        site=site_name(home),
        charter=manifest.charter,
        study=manifest.charter.study,
        study_id=folder.path.name,
        coordinator=fingerprint(manifest.charter.coordinator),
        results=results,
        first_screen=judgement.opening(),
        share=share_of(folder),
        sections=sections_in(folder, manifest),
        shared_file=SHARED_FILE if (folder.path / SHARED_FILE).exists() else None,
        federation=federation,
        baselines=baselines,
        distributions=federation and distributions(federation, baselines),
        least=MIN_PATIENTS,
        least_to_grade=PATIENTS_NEEDED,
        Split=Split,
        **values,
    )
    path = folder.path.absolute() / REPORT_FILE
    write_atomic(path, page, private=True)
    return path
