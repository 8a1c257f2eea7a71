"""An assessment drawn as a secondary capture, since many viewers show no structured report."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
import numpy as np
from highdicom.sc import SCImage
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from pydicom import Dataset

from fedward_client.data.decoded import DecodedImage
from fedward_client.data.reading.cache import read_pixels
from fedward_client.data.reading.reader import Reader
from fedward_client.pacs.assessment import RESEARCH_ONLY, Assessment, Finding, ReceivedImage
from fedward_client.pacs.objects import new_series
from fedward_core.progress import silent

SERIES_NUMBER = 9002
MAX_IMAGES = 9
WIDTH = 768
MARGIN = 12
MAX_LINES = 8
_WHITE, _GREY, _YELLOW = "#ffffff", "#c8c8c8", "#ffd54a"


def summary_image(assessment: Assessment) -> Dataset:
    """The summary, and below it the most urgent images, each over its decision."""
    shown = [(image, each) for each in assessment.findings for image in each.images][:MAX_IMAGES]
    columns = math.ceil(math.sqrt(len(shown)))
    frames = _frames(assessment, [image for image, _ in shown])
    tiles = [
        _tile(assessment, image, finding, frame, WIDTH // columns)
        for (image, finding), frame in zip(shown, frames, strict=True)
    ]
    footer = [
        f"fedward study {assessment.study.name}, release {assessment.manifest.digest()[:12]}."
    ]
    if len(assessment.images) > len(shown):
        footer.insert(0, f"{len(shown)} of {len(assessment.images)} images are shown.")
    if assessment.notes:
        footer.append("The structured report has notes.")
    page = _stacked(
        [
            _paragraph(RESEARCH_ONLY, WIDTH, 18, _YELLOW),
            _paragraph(assessment.summary, WIDTH, 22, _WHITE),
            *(_row(tiles[start : start + columns]) for start in range(0, len(tiles), columns)),
            _paragraph(" ".join(footer), WIDTH, 14, _GREY),
        ]
    )
    return secondary_capture(page, assessment.images[0].header.StudyInstanceUID)


def secondary_capture(page: Image.Image, study_uid: str) -> Dataset:
    capture = SCImage(
        np.asarray(page),
        "RGB",
        8,
        "PATIENT",
        study_uid,
        patient_orientation=("L", "F"),
        **new_series(SERIES_NUMBER, "summary"),
    )
    # highdicom insists on an orientation, and a page has none.
    capture.PatientOrientation, capture.Laterality = [], ""
    capture.ConversionType, capture.BurnedInAnnotation = "WSD", "YES"
    return capture


def _shown_frame(assessment: Assessment, image: ReceivedImage) -> int:
    """The middle one of those that have an outline, since only some of a loop's do."""
    frames = np.arange(int(image.header.get("NumberOfFrames") or 1))
    outline = assessment.outlines.get(image)
    if outline is not None and outline.ndim == 3 and outline.any():
        frames = np.flatnonzero(outline.any(axis=(1, 2)))
    return int(frames[len(frames) // 2])


def _frames(
    assessment: Assessment, images: Sequence[ReceivedImage]
) -> Iterator[Image.Image | None]:
    middles = [[_shown_frame(assessment, image)] for image in images]
    with TemporaryDirectory(prefix="fedward-") as cache:
        for reading in Reader(None, Path(cache), silent).read([i.path for i in images], middles):
            yield (
                Image.fromarray(read_pixels(Path(cache), reading)[0])
                if isinstance(reading, DecodedImage)
                else None
            )


def _tile(
    assessment: Assessment,
    image: ReceivedImage,
    finding: Finding,
    frame: Image.Image | None,
    width: int,
) -> Image.Image:
    caption = image.title
    if len(assessment.findings) > 1:
        caption += f": {finding.decision}. {finding.text}"
    parts = [_paragraph(caption, width, 14, _WHITE)]
    if frame:
        side = min(width - 2 * MARGIN, 2 * max(frame.size))
        small = ImageOps.contain(frame, (side, side))
        if (outline := assessment.outlines.get(image)) is not None:
            labels = outline if outline.ndim == 2 else outline[_shown_frame(assessment, image)]
            _draw_edges(small, Image.fromarray(labels).resize(small.size, Image.Resampling.NEAREST))
        parts.insert(0, ImageOps.expand(small, (MARGIN, 0, 0, 0)))
    return _stacked(parts)


def _draw_edges(frame: Image.Image, labels: Image.Image) -> None:
    highest, lowest = (
        labels.filter(kind(3)) for kind in (ImageFilter.MaxFilter, ImageFilter.MinFilter)
    )
    frame.paste(_YELLOW, mask=Image.fromarray(np.asarray(highest) != np.asarray(lowest)))


def _paragraph(text: str, width: int, size: int, colour: str) -> Image.Image:
    font, lines = _font(size), [""]
    for word in text.split():
        longer = f"{lines[-1]} {word}".lstrip()
        if lines[-1] and font.getlength(longer) > width - 2 * MARGIN:
            lines.append(word)
        else:
            lines[-1] = longer
    if len(lines) > MAX_LINES:
        lines[MAX_LINES - 1 :] = ["(see the structured report)"]
    step = size * 4 // 3
    block = Image.new("RGB", (width, MARGIN + step * len(lines)))
    for number, line in enumerate(lines):
        ImageDraw.Draw(block).text((MARGIN, MARGIN // 2 + number * step), line, colour, font)
    return block


def _stacked(parts: Sequence[Image.Image]) -> Image.Image:
    whole = Image.new("RGB", (max(p.width for p in parts), sum(p.height for p in parts)))
    for number, part in enumerate(parts):
        whole.paste(part, (0, sum(above.height for above in parts[:number])))
    return whole


def _row(tiles: Sequence[Image.Image]) -> Image.Image:
    whole = Image.new("RGB", (WIDTH, max(tile.height for tile in tiles)))
    for number, tile in enumerate(tiles):
        whole.paste(tile, (number * tile.width, 0))
    return whole


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
