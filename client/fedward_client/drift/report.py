"""The drift report as one self-contained page."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedward_client.drift import plots
from fedward_client.drift.batch import ScoredBatch
from fedward_client.drift.examples import Thumbnail
from fedward_client.drift.findings import Findings, effect_in_words
from fedward_client.drift.history import DriftCheck
from fedward_core.files import write_atomic
from fedward_core.report import render
from fedward_core.study.release import Manifest
from fedward_strategies.drift.budget import ALPHA, PATIENTS_NEEDED, alarm_level
from fedward_strategies.shared_results import measures_of
from fedward_strategies.statistics.task import task_of


@dataclass(frozen=True)
class Page:
    """What the page shows beyond the findings."""

    site: str
    manifest: Manifest
    reference: ScoredBatch
    new: ScoredBatch
    earlier: Sequence[Thumbnail]
    recent: Sequence[Thumbnail]
    """Typical images of the calibration patients, and of the new ones."""
    unusual: Sequence[Thumbnail]
    history: Sequence[DriftCheck]
    """Oldest first, ending with this check."""


def write_report(findings: Findings, page: Page) -> None:
    calibration, check = page.manifest.calibration, page.history[-1]
    federation, change = findings.federation, findings.change
    html = render(
        "fedward_client",
        "drift/report.html",
        task=task_of(page.manifest.charter.study),
        found=findings,
        covered=measures_of(page.manifest.charter.study)["coverage"].meaning,
        site=page.site,
        study=page.manifest.charter.study,
        baselines=calibration.baselines,
        history=page.history,
        check=check,
        page=page,
        alpha=ALPHA,
        alarm_level=alarm_level(check.looks_per_year),
        needed=PATIENTS_NEEDED,
        effect_in_words=effect_in_words,
        distributions=federation and plots.distributions(federation, calibration.baselines),
        embedding=change and plots.embedding(page.reference, page.new, calibration.scaling),
        trends=plots.trend(page.history),
    )
    # It shows patients' images and the names of their files.
    write_atomic(findings.report, html, private=True)
