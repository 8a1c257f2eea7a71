"""The drift report as one self-contained page."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedward_client.drift import plots
from fedward_client.drift.batch import ScoredBatch
from fedward_client.drift.findings import Findings, effect_in_words
from fedward_client.drift.history import DriftCheck
from fedward_core.files import write_atomic
from fedward_core.report import data_uri, render
from fedward_core.study.release import Manifest
from fedward_strategies.drift.budget import ALPHA, PATIENTS_NEEDED, alarm_level
from fedward_strategies.statistics.task import task_of

THUMBNAIL_SIDE = 256


@dataclass(frozen=True)
class Page:
    """What the page shows beyond the findings."""

    site: str
    manifest: Manifest
    reference: ScoredBatch
    new: ScoredBatch
    unusual: Sequence[tuple[NDArray[np.uint8], str]]
    """Each picture, and the marks by which it is taken off the page if its patient withdraws."""
    history: Sequence[DriftCheck]
    """Oldest first, ending with this look."""


def write_report(findings: Findings, page: Page) -> None:
    calibration, look = page.manifest.calibration, page.history[-1]
    federation, change = findings.federation, findings.change
    html = render(
        "fedward_client",
        "drift/report.html",
        task=task_of(page.manifest.charter.study),
        found=findings,
        site=page.site,
        study=page.manifest.charter.study,
        baselines=calibration.baselines,
        history=page.history,
        look=look,
        alpha=ALPHA,
        alarm_level=alarm_level(look.looks_per_year),
        needed=PATIENTS_NEEDED,
        effect_in_words=effect_in_words,
        thumbnails=[_thumbnail(pixels) for pixels, _ in page.unusual],
        marks=[marks for _, marks in page.unusual],
        distributions=federation and plots.distributions(federation, calibration.baselines),
        embedding=change and plots.embedding(page.reference, page.new, calibration.scaling),
        trend=plots.trend(page.history),
    )
    # It shows patients' images and the names of their files.
    write_atomic(findings.report, html, private=True)


def _thumbnail(pixels: NDArray[np.uint8]) -> str:
    picture = Image.fromarray(pixels)
    picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    content = io.BytesIO()
    picture.save(content, "PNG")
    return data_uri(content.getvalue(), "image/png")
