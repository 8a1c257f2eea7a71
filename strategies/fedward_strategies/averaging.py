"""Weighted FedAvg over the secure sum: how weight differences travel, and how they apply."""

import numpy as np

from fedward_core.ring import Ring, Segment
from fedward_core.weights import Layout, Role, Weights, weights_digest
from fedward_strategies.driver import Model, Total
from fedward_strategies.secure_sum.fixed_point import BLOCK, Part, signed_parts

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


def difference_parts(difference: Weights, layout: Layout, share: float) -> list[Part]:
    return [Part(values, share) for values in np.split(difference, [layout.size(Role.TRAINED)])]


def updated(model: Model, total: Total, layout: Layout) -> Model:
    """Add the mean difference. Each step is one IEEE operation, so every machine agrees."""
    weights = model.weights.copy()
    offset = 0
    parts = signed_parts(total.ring, total.words)[:LOSSES]
    for segment, steps in zip(total.ring.segments, parts, strict=False):
        step = np.float32(2.0**-segment.fraction_bits)
        target = weights[offset : offset + len(steps)]
        for start in range(0, len(steps), BLOCK):
            target[start : start + BLOCK] += steps[start : start + BLOCK].astype(np.float32) * step
        offset += len(steps)
    # Rounding can take a variance that is almost zero just below it.
    variances = weights[offset - layout.size(Role.RUNNING_VARIANCE) : offset]
    np.maximum(variances, 0, out=variances)
    return Model(weights, weights_digest(weights), base=model.digest, update=total)
