"""How weight differences travel through the secure sum, and how their mean applies.

A noisy change needs only steps that are fine beside its noise. So each large tensor has a segment
of its own, and each round sums the size of that tensor's noise too. The next round then gives the
tensor 16 bits at that scale, which every party works out alike from the sum.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from fedward_core.arrays import Floats
from fedward_core.errors import FedwardError
from fedward_core.protocol.ring import Ring, Segment
from fedward_core.training.weights import Layout, Role, TensorSpec, Weights, weights_digest
from fedward_strategies.driver import GlobalWeights, SumResult
from fedward_strategies.secure_sum.fixed_point import (
    BLOCK,
    Part,
    Signed,
    encode,
    length_of,
    signed_parts,
)

TRAINED, RUNNING, LOSSES, NOISE, FIRST_LARGE = 0, 1, 2, 4, 5
"""The segments' places. The training loss is followed by the validation loss."""
LARGE = 2**12
"""Smaller tensors are a small part of the bytes, and their changes vary more between rounds."""
WHOLE_BITS, FRACTION_BITS, NARROW_BITS = 4, 26, 14
STEPS_IN_NOISE = range(16, 65)
"""The sites' mean noise spans a step for each site, and at least 16. Their rounding then comes to
under 0.3 of the sum's noise. With more than 64 sites, too little of the range would be spare."""


def training_ring(layout: Layout) -> Ring:
    """For exact changes: those of protocol 1, and of training in one place."""
    running = layout.size(Role.RUNNING_MEAN, Role.RUNNING_VARIANCE)
    return _averaging(
        _wide(layout.size(Role.TRAINED)),
        # Batch statistics move by far more than weights do, and need less resolution.
        Segment(length=running, whole_bits=14, fraction_bits=16),
        Segment(length=1, whole_bits=10, fraction_bits=20),
        Segment(length=1, whole_bits=10, fraction_bits=20),
    )


def noisy_ring(layout: Layout, noise: Sequence[float] = (), sites: int = 0) -> Ring:
    """`noise` is the sites' mean deviation to expect in each large tensor, if that is known."""
    ring, sizes = training_ring(layout), [each.size for each in layout.summed() if _is_large(each)]
    if not sizes:
        return ring
    small, *others = ring.segments
    large = (_fitting(*each, sites) for each in zip(sizes, noise or [0] * len(sizes), strict=True))
    return _averaging(_wide(small.length - sum(sizes)), *others, _wide(len(sizes)), *large)


def places_in(ring: Ring, layout: Layout) -> Iterator[tuple[TensorSpec, int]]:
    """Each summed tensor, and the segment that carries it."""
    own = iter(range(FIRST_LARGE, len(ring.segments)))
    for tensor in layout.summed():
        shared = TRAINED if tensor.role == Role.TRAINED else RUNNING
        yield tensor, next(own, shared) if _is_large(tensor) else shared


def trained_places(ring: Ring) -> list[int]:
    """The segments that carry the change in the trained weights."""
    return [TRAINED, *range(FIRST_LARGE, len(ring.segments))]


def coarsest_segments(ring: Ring) -> tuple[Segment, ...]:
    """The ring's segments, with only the coarsest of those that carry trained weights."""
    if not (ring.averages and ring.segments[FIRST_LARGE:]):
        return ring.segments
    coarsest = min(ring.segments[FIRST_LARGE:], key=lambda segment: segment.fraction_bits)
    return (coarsest, *ring.segments[RUNNING:NOISE])


def noise_in(total: SumResult) -> tuple[float, ...]:
    """The sites' mean deviation in each large tensor. Empty if the sum does not tell."""
    is_told = len(total.ring.segments) > NOISE and not total.absent
    return tuple(total.decoded(NOISE).tolist()) if is_told else ()


def length_of_change(total: SumResult) -> float:
    """Of the trained weights.

    A change that was shortened to fit its segment still counts, by the noise that its site gave.
    """
    segments, places = total.ring.segments, trained_places(total.ring)
    lengths = [
        length_of([part]) * 2.0 ** -segments[place].fraction_bits
        for place, part in enumerate(signed_parts(total.ring, total.words))
        if place in places
    ]
    noise = total.decoded(NOISE).tolist() if len(segments) > NOISE else []
    unshortened = (d * s.length**0.5 for d, s in zip(noise, segments[FIRST_LARGE:], strict=True))
    return max(math.hypot(*lengths), math.hypot(*unshortened))


def mean_change(total: SumResult, layout: Layout) -> Weights:
    """Of the trained weights."""
    changes = (each for each in _by_tensor(total, layout) if each[0].role == Role.TRAINED)
    return np.concatenate([_scaled(words, segment) for _, words, segment in changes])


def with_step(total: SumResult, step: Weights | Floats, layout: Layout) -> SumResult:
    """As if the sites' mean change had been `step`, in a segment of 32 bits."""
    if step.shape != (layout.size(Role.TRAINED),) or not np.abs(step).max() <= 2**WHOLE_BITS:
        raise FedwardError(
            "The coordinator's step is not finite, is too large, or has the wrong length.",
            "Lower 'learning_rate' or 'strategy_options' in the study file, or mend the plug-in.",
        )
    ring = _averaging(_wide(len(step)), total.ring.segments[RUNNING])
    return SumResult(ring, encode(ring, [Part(step), Part(total.decoded(RUNNING))]))


def updated(model: GlobalWeights, total: SumResult, layout: Layout) -> GlobalWeights:
    """Add the mean difference. Each step is one IEEE operation, so every machine agrees."""
    weights = model.weights.copy()
    views = layout.split(weights)
    for tensor, words, segment in _by_tensor(total, layout):
        target = views[tensor.name].reshape(-1)
        for start in range(0, len(words), BLOCK):
            target[start : start + BLOCK] += _scaled(words[start : start + BLOCK], segment)
        if tensor.role == Role.RUNNING_VARIANCE:
            # Rounding can take a variance that is almost zero just below it.
            np.maximum(target, 0, out=target)
    return GlobalWeights(weights, weights_digest(weights))


def _is_large(tensor: TensorSpec) -> bool:
    return tensor.role == Role.TRAINED and tensor.size >= LARGE


def _averaging(*segments: Segment) -> Ring:
    return Ring(bits=32, averages=True, segments=segments)


def _wide(length: int) -> Segment:
    return Segment(length=length, whole_bits=WHOLE_BITS, fraction_bits=FRACTION_BITS)


def _fitting(length: int, noise: float, sites: int) -> Segment:
    """16 bits at the coarsest step that `noise` allows, or else 32."""
    steps = max(sites, STEPS_IN_NOISE.start)
    fraction_bits = min(1 - math.frexp(noise / steps)[1], FRACTION_BITS)
    whole_bits = NARROW_BITS - fraction_bits
    if noise > 0 and steps in STEPS_IN_NOISE and whole_bits < WHOLE_BITS:
        return Segment(length=length, whole_bits=whole_bits, fraction_bits=fraction_bits)
    return _wide(length)


def _by_tensor(total: SumResult, layout: Layout) -> Iterator[tuple[TensorSpec, Signed, Segment]]:
    parts = signed_parts(total.ring, total.words)
    unread = list(islice(parts, FIRST_LARGE))
    for tensor, place in places_in(total.ring, layout):
        if place >= FIRST_LARGE:
            words = next(parts)
        else:
            words, unread[place] = np.split(unread[place], [tensor.size])
        yield tensor, words, total.ring.segments[place]


def _scaled(words: Signed, segment: Segment) -> Weights:
    return words.astype(np.float32) * np.float32(2.0**-segment.fraction_bits)
