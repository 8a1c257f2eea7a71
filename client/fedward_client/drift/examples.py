"""The images that a drift report shows: typical ones of then and now, and the most unusual."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from fedward_client.data.dataset import Example
from fedward_client.data.decoded import DecodedImage
from fedward_client.data.reading.cache import read_pixels
from fedward_client.data.reading.reader import Reader
from fedward_client.drift.batch import Batch, ScoredBatch, scanner_of
from fedward_client.drift.reference import Entry, Rows
from fedward_client.drift.withdrawal import marks_of
from fedward_client.home import Approval, StudyFolder
from fedward_core.arrays import Pixels
from fedward_core.errors import FedwardError
from fedward_core.files import encodable
from fedward_core.progress import silent
from fedward_core.report import data_uri
from fedward_core.study.config import Preprocessing
from fedward_core.study.splits import Split
from fedward_strategies.drift.whitening import Whitening
from fedward_strategies.statistics.histograms import first_of_each_patient

TYPICAL_SHOWN = 3
THUMBNAIL_SIDE = 256


@dataclass(frozen=True)
class Thumbnail:
    """A patient's image on a page, as the model sees it: cropped to the scan."""

    source: str
    file: str
    caption: str
    patient_hashes: str
    """By these it is taken off the page if its patient withdraws."""


def thumbnails(batch: Batch, rows: Sequence[int]) -> list[Thumbnail]:
    dataset, indices = batch.dataset, [batch.indices[row] for row in rows]
    return [thumbnail(dataset.examples[n], Image.fromarray(dataset.key_pixels(n))) for n in indices]


def typical_rows(scans: ScoredBatch, whitening: Whitening) -> list[int]:
    """The images nearest to the batch's average, each of another patient."""
    if not len(scans.patients):
        return []
    embeddings = whitening(scans.outputs.embeddings)
    nearest = np.argsort(np.linalg.norm(embeddings - embeddings.mean(axis=0), axis=1))
    return first_of_each_patient(nearest, scans.patients)[:TYPICAL_SHOWN]


def earlier_thumbnails(
    folder: StudyFolder, cache: Path, preprocessing: Preprocessing, whitening: Whitening
) -> list[Thumbnail]:
    """Typical images of the calibration patients, as far as the site still has them."""
    rows, found = Rows.load(folder.drift).of_split(Split.CALIBRATION), []
    for entry in (rows.entries[row] for row in typical_rows(rows.scans(), whitening)):
        if (frames := _frames(entry, folder, cache, preprocessing)) is not None:
            example = Example.unlabelled(entry.file, entry.picture)
            example = replace(example, patient=entry.patient, has_patient_id=True)
            middle = Image.fromarray(frames[len(frames) // 2])
            found.append(thumbnail(example, middle, entry.scanner))
    return found


def _frames(
    entry: Entry, folder: StudyFolder, cache: Path, preprocessing: Preprocessing
) -> Pixels | None:
    try:
        return read_pixels(cache, entry.picture)
    except FedwardError:
        if not folder.approval.exists():
            return None
    # The cache drops what has lain unused for a month. The file may be another's by now.
    path = Approval.load(folder.approval).data.folder / entry.file
    (reading,) = Reader(preprocessing, cache, silent).read([path])
    if isinstance(reading, DecodedImage) and reading.source == entry.picture.source:
        return read_pixels(cache, reading)
    return None


def thumbnail(example: Example, image: Image.Image, caption: str | None = None) -> Thumbnail:
    """Without a caption, it names the scanner."""
    content, caption = io.BytesIO(), scanner_of(example) if caption is None else caption
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(content, "PNG")
    source = data_uri(content.getvalue(), "image/png")
    return Thumbnail(source, encodable(example.file), caption, marks_of(example))
