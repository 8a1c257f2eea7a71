"""How weight differences travel through the secure sum, and how their mean applies."""

from dataclasses import replace

import numpy as np

from fedward_core.arrays import Floats
from fedward_core.errors import FedwardError
from fedward_core.protocol.ring import Ring, Segment
from fedward_core.training.weights import Layout, Role, Weights, weights_digest
from fedward_strategies.driver import GlobalWeights, SumResult
from fedward_strategies.secure_sum.fixed_point import BLOCK, signed_parts

LOSSES = 2
"""The index of the segment after the weights, which holds the training and validation loss."""


def training_ring(layout: Layout) -> Ring:
    running = layout.size(Role.RUNNING_MEAN, Role.RUNNING_VARIANCE)
    return Ring(
        bits=32,
        averages=True,
        segments=(
            Segment(length=layout.size(Role.TRAINED), whole_bits=4, fraction_bits=26),
            # Batch statistics move by far more than weights do, and need less resolution.
            Segment(length=running, whole_bits=14, fraction_bits=16),
            Segment(length=1, whole_bits=10, fraction_bits=20),
            Segment(length=1, whole_bits=10, fraction_bits=20),
        ),
    )


def mean_change(total: SumResult) -> Weights:
    """Of the trained weights."""
    return _scaled(signed_parts(total.ring, total.words)[0], total.ring.segments[0])


def with_step(total: SumResult, step: Weights | Floats) -> SumResult:
    """As if the sites' mean change had been `step`, which then reaches them as a sum does."""
    segment = total.ring.segments[0]
    if step.shape != (segment.length,) or not np.abs(step).max() <= 2**segment.whole_bits:
        raise FedwardError(
            "The coordinator's step is not finite, is too large, or has the wrong length.",
            "Lower 'learning_rate' or 'strategy_options' in the study file, or mend the plug-in.",
        )
    words = total.words.copy()
    signed_parts(total.ring, words)[0][:] = np.rint(step * 2.0**segment.fraction_bits)
    return replace(total, words=words)


def updated(model: GlobalWeights, total: SumResult, layout: Layout) -> GlobalWeights:
    """Add the mean difference. Each step is one IEEE operation, so every machine agrees."""
    weights = model.weights.copy()
    views, unread = layout.split(weights), signed_parts(total.ring, total.words)
    for tensor in layout.summed():
        which = int(tensor.role != Role.TRAINED)
        target, segment = views[tensor.name].reshape(-1), total.ring.segments[which]
        words, unread[which] = np.split(unread[which], [tensor.size])
        for start in range(0, len(words), BLOCK):
            target[start : start + BLOCK] += _scaled(words[start : start + BLOCK], segment)
        if tensor.role == Role.RUNNING_VARIANCE:
            # Rounding can take a variance that is almost zero just below it.
            np.maximum(target, 0, out=target)
    return GlobalWeights(weights, weights_digest(weights))


def _scaled(words: np.ndarray, segment: Segment) -> Weights:
    return words.astype(np.float32) * np.float32(2.0**-segment.fraction_bits)
