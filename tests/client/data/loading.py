"""Reads inputs as prediction does, but all at once."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedward_client.data.dataset import Dataset
from fedward_client.data.inputs import Inputs
from fedward_client.data.reading.reader import Reader
from fedward_core.progress import Progress, silent
from fedward_core.study.config import Preprocessing


def load_inputs(
    paths: Sequence[Path], preprocessing: Preprocessing, cache: Path, progress: Progress = silent
) -> Dataset:
    """What `stream_inputs` gives in parts, as one dataset whose pixels stay in `cache`."""
    inputs = Inputs(paths, preprocessing.modality, cache, grouped=False)
    read = inputs.read(inputs.files, Reader(preprocessing, cache, progress))
    end = inputs.finish()
    examples = [replace(each, **vars(end.owners[each.file])) for each in read.examples]
    unreadable = [
        replace(each, patient=end.owners[each.file].patient, exam=end.owners[each.file].exam)
        for each in (*read.unreadable, *end.unreadable)
    ]
    return Dataset(examples, [*read.skipped, *end.skipped], cache, unreadable=unreadable)
