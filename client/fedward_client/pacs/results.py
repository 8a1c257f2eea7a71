"""From an examination's files to the DICOM objects that answer it."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from pydicom import Dataset

from fedward_client.pacs.assessment import Assessment, Predicting, assess
from fedward_client.pacs.objects import encode
from fedward_client.pacs.segmentation import segmentations
from fedward_client.pacs.structured_report import structured_report
from fedward_client.pacs.summary_image import secondary_capture, summary_image
from fedward_core.study.release import Manifest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Results:
    """The files that answer one examination."""

    files: dict[str, bytes]
    """By SOP instance UID. The structured report is last, so it arrives after what it names."""
    report: tuple[str, str]
    """The structured report's series and instance UIDs."""


def results_of(assessment: Assessment, replaces: tuple[str, str] | None = None) -> Results:
    objects: list[Dataset] = []
    for image in assessment.outlines:
        try:
            objects += segmentations(assessment, image)
        except ValueError as error:
            log.warning("An image's outlines cannot be stored: %s", error)
            note = f"The outlines of image {image.header.SOPInstanceUID} could not be stored."
            assessment = replace(assessment, notes=[*assessment.notes, note])
    summary = summary_image(assessment)
    report = structured_report(assessment, summary, replaces)
    source = assessment.images[0].header
    files = {each.SOPInstanceUID: encode(each, source) for each in (*objects, summary, report)}
    return Results(files, (report.SeriesInstanceUID, report.SOPInstanceUID))


def rehearse(model: Predicting, manifest: Manifest) -> None:
    """Answer a made-up image, so that the first patient waits for no library to load."""
    speckle = np.random.default_rng(0).integers(40, 160, (96, 96), np.uint8)
    image = secondary_capture(Image.fromarray(speckle).convert("RGB"), "2.25.1")
    with TemporaryDirectory(prefix="fedward-") as folder:
        path = Path(folder, "rehearsal.dcm")
        path.write_bytes(encode(image, Dataset()))
        results_of(assess(model, manifest, [path], 0))
