"""An example as segmentation and regression see it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fedward_client.data.dataset import Dataset, Example, Owner
from fedward_client.data.reading.frames import prepared_frames
from fedward_client.data.study_data import unit_of
from fedward_core.arrays import Pixels
from fedward_core.study.config import Study
from fedward_core.training.data import Sample

MAX_STRIDE = 2
"""If the cached frames of a loop lie further apart, its start is read again."""
MAX_LOOP_FRAMES = 256
MIN_LOOP_FRAMES = 32


def measured_unit(example: Example | Owner, study: Study) -> tuple[str, str, str]:
    """Like `unit_of`. A measurement needs several stills, so those of no examination are one."""
    patient, exam, file = unit_of(example, study)
    # Two patients who share an image are split as one, but each has a number of their own.
    own = (example.former_id if isinstance(example, Example) else "") or patient
    return own, exam, "" if study.measure and study.unit == "exam" else file


def sample_of(dataset: Dataset, index: int, study: Study) -> Sample:
    example = dataset.examples[index]
    is_loop = study.measure and example.picture.stored_frames > 1
    return Sample(
        example.patient,
        partial(dataset.pixels, index),
        key=(example.picture.source, example.digest),
        mask=partial(_with_mask, dataset, index) if example.masks else None,
        number=example.number,
        unit=measured_unit(example, study),
        view=example.view,
        phase=example.phase,
        loop=partial(_loop, dataset, index, study) if is_loop else None,
    )


def _with_mask(dataset: Dataset, index: int) -> tuple[Pixels, Pixels]:
    outline = dataset.outline(index)
    assert outline is not None
    return dataset.key_pixels(index), outline


def _loop(dataset: Dataset, index: int, study: Study) -> tuple[Sequence[int], Pixels]:
    image = dataset.examples[index].picture
    cached, stored = len(image.frame_numbers), image.stored_frames
    if cached == stored or (cached >= MIN_LOOP_FRAMES and stored <= MAX_STRIDE * cached):
        return image.frame_numbers, dataset.pixels(index)
    numbers = range(min(stored, MAX_LOOP_FRAMES))
    frames = prepared_frames(dataset, index, numbers, study.preprocessing)
    return list(frames), np.stack(list(frames.values()))
