"""Reads inputs as prediction does, but all at once."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedward_client.data.dataset import Dataset, Owner
from fedward_client.data.inputs import Inputs
from fedward_client.data.reading.reader import Reader
from fedward_core.progress import Progress, silent
from fedward_core.study.config import Preprocessing


def load_inputs(
    paths: Sequence[Path], preprocessing: Preprocessing, cache: Path, progress: Progress = silent
) -> Dataset:
    """What `stream_inputs` gives in parts, as one dataset whose pixels stay in `cache`."""
    inputs = Inputs(paths, preprocessing.modality, grouped=False)
    read = inputs.read(inputs.files, Reader(preprocessing, cache, progress))
    end = inputs.finish()
    examples = [replace(each, **vars(end.owners[each.file])) for each in read.examples]
    skipped, unreadable = [*read.skipped, *end.skipped], [*read.unreadable, *end.unreadable]
    return Dataset(examples, skipped, cache, unreadable=unreadable, owners=end.owners)


def owed(dataset: Dataset) -> list[Owner]:
    """Whose each unreadable input is."""
    return [dataset.owners[each.file] for each in dataset.unreadable]
