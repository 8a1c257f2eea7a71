"""Runs a task's network over samples. Training, calibration, prediction and drift share it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import numpy as np
import torch

from fedward_core.arrays import Pixels
from fedward_core.progress import Progress
from fedward_core.training.data import Sample
from fedward_strategies.nn.augment import as_batch
from fedward_strategies.nn.network import Network
from fedward_strategies.tasks import ejection
from fedward_strategies.tasks.ejection import PERCENT, Contraction
from fedward_strategies.tasks.numbers import Measurement, ScoredNumbers, TargetScale, units_of
from fedward_strategies.tasks.outlines import Maps, ScoredOutlines
from fedward_strategies.tasks.target import CORRECTION, TARGET

T = TypeVar("T")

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


def corrected_fraction(network: Network, files: Sequence[Contraction]) -> Measurement:
    """Of one unit."""
    slope, intercept = network.get_buffer(CORRECTION).tolist()
    found = ejection.ejection_fraction(files)
    value = np.clip(slope * found.value + intercept, PERCENT.least, PERCENT.most)
    return found._replace(value=float(value))


def scale_of(network: Network) -> TargetScale:
    return PERCENT if network.study.measure else TargetScale(*network.get_buffer(TARGET).tolist())


def mean_number(network: Network, logits: Sequence[float]) -> Measurement:
    """Of one unit, from the logit of each of its images."""
    scale = scale_of(network)
    if math.isfinite(value := scale.centre + scale.spread * sum(logits) / len(logits)):
        return Measurement(value)
    return Measurement(math.nan, reason="the network gave no number")


def scored_numbers(
    network: Network,
    samples: Sequence[Sample],
    by_sample: Sequence[T],
    measure: Callable[[Network, Sequence[T]], Measurement],
) -> ScoredNumbers:
    """`measure` gets what was found in each unit's samples."""
    units: dict[int, list[T]] = {}
    for unit, found in zip(units_of(samples).tolist(), by_sample, strict=True):
        units.setdefault(unit, []).append(found)
    measured = [measure(network, each) for each in units.values()]
    return ScoredNumbers.of(network.study, scale_of(network), samples, measured)
