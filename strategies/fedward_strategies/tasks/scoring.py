"""Runs a task's network over samples. Training, calibration, prediction and drift share it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch

from fedward_core.arrays import Floats, Pixels
from fedward_core.progress import Progress
from fedward_core.training.data import Sample
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.nn.network import Network
from fedward_strategies.tasks import ejection
from fedward_strategies.tasks.ejection import PERCENT, Contraction
from fedward_strategies.tasks.numbers import Measurement, TargetScale, units_of
from fedward_strategies.tasks.outlines import Maps, ScoredOutlines
from fedward_strategies.tasks.target import CORRECTION, TARGET

PIXELS_AT_ONCE = 4 * 224**2


def maps_of(network: Network, frames: Iterable[Pixels]) -> Iterator[Maps]:
    """For each prepared frame, in bounded memory."""
    rest, most = iter(frames), max(PIXELS_AT_ONCE // network.study.image_size**2, 1)
    while batch := list(islice(rest, most)):
        with torch.no_grad():
            maps = network.eval()(*as_batch([np.stack(batch)], network.device))
        yield from maps.cpu().numpy()


def scored_outlines(
    network: Network, samples: Sequence[Sample], progress: Progress
) -> ScoredOutlines:
    """A row for each sample that has a mask."""
    outlined = [each for each in samples if each.mask]

    def pairs() -> Iterator[tuple[Maps, Pixels]]:
        for start in range(0, len(outlined), 64):
            progress("Outlining", start, len(outlined))
            shown = [each.mask() for each in outlined[start : start + 64] if each.mask]
            maps = maps_of(network, (frame for frame, _ in shown))
            yield from zip(maps, (truth for _, truth in shown), strict=True)

    patients = np.unique([each.patient for each in outlined], return_inverse=True)[1]
    return ScoredOutlines.of(network.study, pairs(), patients)


def contractions(
    network: Network, samples: Sequence[Sample], progress: Progress
) -> list[Contraction]:
    """The ventricle in each still or loop."""
    stills = maps_of(network, (each.frames()[0] for each in samples if not each.loop))
    found = []
    for done, sample in enumerate(samples):
        progress("Measuring", done, len(samples))
        if sample.loop:
            numbers, frames = sample.loop()
            volumes = np.array([ejection.volume_of(each[0]) for each in maps_of(network, frames)])
            found.append(ejection.of_a_loop(volumes, numbers, sample.view))
        else:
            volume = ejection.volume_of(next(stills)[0])
            found.append(ejection.of_a_still(volume, sample.view, sample.phase))
    return found


def ejection_fractions(
    network: Network, samples: Sequence[Sample], files: Sequence[Contraction]
) -> list[Measurement]:
    """For each unit, with the network's correction."""
    slope, intercept = network.get_buffer(CORRECTION).tolist()
    found = (ejection.ejection_fraction([files[n] for n in rows]) for rows in _unit_rows(samples))
    return [
        each._replace(value=float(np.clip(slope * each.value + intercept, *PERCENT[2:])))
        for each in found
    ]


def scale_of(network: Network) -> TargetScale:
    return PERCENT if network.study.measure else TargetScale(*network.get_buffer(TARGET).tolist())


def mean_numbers(network: Network, samples: Sequence[Sample], logits: Floats) -> list[Measurement]:
    """For each unit, the mean over its images."""
    scale = scale_of(network)
    values = (scale.centre + scale.spread * logits[rows].mean() for rows in _unit_rows(samples))
    return [
        Measurement(float(value))
        if math.isfinite(value)
        else Measurement(math.nan, reason="the network gave no number")
        for value in values
    ]


def _unit_rows(samples: Sequence[Sample]) -> list[list[int]]:
    rows: dict[int, list[int]] = {}
    for row, unit in enumerate(units_of(samples).tolist()):
        rows.setdefault(unit, []).append(row)
    return list(rows.values())
