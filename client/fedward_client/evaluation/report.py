"""A site's own report on a release, as one self-contained page."""

import math
from pathlib import Path

from fedward_client.drift.plots import distributions
from fedward_client.drift.reference import load_reference
from fedward_client.evaluation.gain import GAIN_FILE, Gain
from fedward_client.evaluation.results import SiteResults, Unlabelled
from fedward_client.evaluation.sections import sections_in
from fedward_client.home import SiteHome, StudyFolder
from fedward_client.inference.decision_rule import consequence
from fedward_client.inference.decisions import decide
from fedward_client.inference.releases import site_name
from fedward_core.files import write_atomic
from fedward_core.protocol.identity import fingerprint
from fedward_core.report import GREY, PALETTE, plot, render, svg
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.release import Manifest, Performance
from fedward_core.study.splits import Split
from fedward_strategies.drift.budget import PATIENTS_NEEDED
from fedward_strategies.drift.federation import FederationDistance, federation_distance
from fedward_strategies.statistics.conformal import patients_needed
from fedward_strategies.statistics.metrics import patient_rate
from fedward_strategies.statistics.task import task_of

REPORT_FILE = "report.html"
_LINE_STYLES = ("-", "--", ":")
_MAX_IN_A_LEGEND = len(PALETTE) * len(_LINE_STYLES)


def write_site_report(
    home: SiteHome,
    folder: StudyFolder,
    manifest: Manifest,
    results: SiteResults,
    federation: FederationDistance | None = None,
) -> Path:
    """A newcomer gives its distance from the `federation`. A member has its gain instead."""
    study = manifest.charter.study
    gain = folder.path / GAIN_FILE
    first = task_of(study).reported_classes(len(study.classes)).start
    return _write(
        "evaluation/report.html",
        home,
        folder,
        manifest,
        is_recalibration=manifest.charter.base is not None,
        results=results,
        first=first,
        appendices=sections_in(folder, manifest),
        gain=Gain.load(gain) if gain.exists() else None,
        federation=federation,
        curves=results.performance and _curves(results, results.performance, first),
        Split=Split,
        consequence=consequence,
        needed=patients_needed(study.confidence),
    )


def write_pictures_only_report(
    home: SiteHome, folder: StudyFolder, manifest: Manifest, unlabelled: Unlabelled
) -> Path:
    """All that can be said without a label, on the patients that the model never saw."""
    study, reference = manifest.charter.study, load_reference(folder.drift, manifest)
    outputs, patients = reference.scans.outputs, reference.scans.patients
    decisions = decide(outputs, manifest, manifest.calibration.thresholds(study.confidence))
    federation = None
    if len(patients):
        federation = federation_distance(outputs, patients, manifest.calibration, study)
    return _write(
        "evaluation/unlabelled_report.html",
        home,
        folder,
        manifest,
        federation,
        unlabelled=unlabelled,
        unseen=reference.scans.patient_count,
        referred=patient_rate(decisions.referred.mean(axis=1), patients),
    )


def _write(
    template: str,
    home: SiteHome,
    folder: StudyFolder,
    manifest: Manifest,
    federation: FederationDistance | None,
    **values: object,
) -> Path:
    baselines = manifest.calibration.baselines
    page = render(
        "fedward_client",
        template,
        site=site_name(home),
        study=manifest.charter.study,
        task=task_of(manifest.charter.study),
        study_id=folder.path.name,
        coordinator=fingerprint(manifest.charter.coordinator),
        federation=federation,
        baselines=baselines,
        distributions=federation and distributions(federation, baselines),
        least=MIN_PATIENTS,
        least_to_grade=PATIENTS_NEEDED,
        **values,
    )
    path = folder.path.absolute() / REPORT_FILE
    write_atomic(path, page, private=True)
    return path


def _curves(results: SiteResults, performance: Performance, first: int) -> str:
    classes = [each for each in results.classes[first:] if each.auc]
    with plot(9.6, 3.6) as figure:
        roc, reliability = figure.subplots(1, 2)
        for axes in (roc, reliability):
            axes.plot([0, 1], [0, 1], ":", color=GREY)
            axes.set(xlim=(0, 1), ylim=(0, 1))
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter("{x:.0%}")
        lines = [
            roc.plot(
                *zip(*each.roc, strict=True),
                _LINE_STYLES[number // len(PALETTE) % len(_LINE_STYLES)],
                clip_on=False,
            )[0]
            for number, each in enumerate(classes)
        ]
        roc.set(title="Each class against the rest", xlabel="1 - specificity", ylabel="Sensitivity")
        if 0 < len(classes) <= _MAX_IN_A_LEGEND:
            columns = math.ceil(len(classes) / 14)
            figure.legend(
                lines, [c.name for c in classes], loc="outside left center", ncols=columns
            )
        for each in performance.reliability:
            ends = [each.right.low, each.right.high]
            reliability.plot([each.stated] * 2, ends, color=PALETTE[0], clip_on=False)
            reliability.plot(each.stated, each.right.value, "o", color=PALETTE[0], clip_on=False)
        reliability.set(
            title="Reliability", xlabel="Probability given to the answer", ylabel="Answer was right"
        )
        return svg(figure)
