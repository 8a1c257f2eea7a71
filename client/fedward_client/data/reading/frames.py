"""Further looks at an example's file, beyond the frames that were cached. Nothing is kept."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from fedward_client.data.dataset import Dataset
from fedward_client.data.decoded import DecodeFailure
from fedward_client.data.reading.cache import read_pixels
from fedward_client.data.reading.reader import Reader
from fedward_core.arrays import Pixels
from fedward_core.errors import InputError
from fedward_core.progress import silent
from fedward_core.study.config import Preprocessing


def original_frames(
    dataset: Dataset, index: int, numbers: Iterable[int] | None = None
) -> dict[int, Pixels]:
    """RGB of shape (height, width, 3), upright and uncropped, by frame number from 0.

    Without `numbers`, the frames of `dataset.pixels(index)`.
    """
    sampled = dataset.examples[index].picture.frame_numbers
    return _read(dataset, index, sampled if numbers is None else numbers, None)


def prepared_frames(
    dataset: Dataset, index: int, numbers: Iterable[int], preprocessing: Preprocessing
) -> dict[int, Pixels]:
    """Like `original_frames`, but as the model sees them, under the crop of the cached ones."""
    cached = dataset.examples[index].picture.frame_numbers
    if (wanted := set(numbers)) <= set(cached):
        frames = zip(cached, dataset.pixels(index), strict=True)
        return {number: frame for number, frame in frames if number in wanted}
    return _read(dataset, index, wanted, preprocessing)


def _read(
    dataset: Dataset, index: int, numbers: Iterable[int], preprocessing: Preprocessing | None
) -> dict[int, Pixels]:
    example = dataset.examples[index]
    path = dataset.folder / example.file
    with TemporaryDirectory(prefix="fedward-") as cache:
        (reading,) = Reader(preprocessing, Path(cache), silent).read([path], [sorted(set(numbers))])
        if isinstance(reading, DecodeFailure):
            raise InputError(f"{path} cannot be read in full: {reading.reason}.", reading.remedy)
        if reading.source != example.picture.source:
            raise InputError(
                f"{path} changed while it was being read.", "Let the export finish, and run again."
            )
        return dict(zip(reading.frame_numbers, read_pixels(Path(cache), reading), strict=True))
