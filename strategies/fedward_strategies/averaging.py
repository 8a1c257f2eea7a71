"""How weight differences travel through the secure sum, and how their mean applies."""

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


def mean_change(total: Total) -> Weights:
    """Of the trained weights."""
    return _scaled(signed_parts(total.ring, total.words)[0], total.ring.segments[0])


def updated(model: Model, total: Total, layout: Layout, step: Weights | None = None) -> Model:
    """Add the mean difference, or for the trained weights a strategy's `step` in its place.

    Each operation is one of IEEE's, so every machine agrees.
    """
    weights = model.weights.copy()
    offset = 0
    parts = signed_parts(total.ring, total.words)[:LOSSES]
    for index, (segment, words) in enumerate(zip(total.ring.segments, parts, strict=False)):
        target = weights[offset : offset + len(words)]
        offset += len(words)
        if index == 0 and step is not None:
            target += step
            continue
        for start in range(0, len(words), BLOCK):
            target[start : start + BLOCK] += _scaled(words[start : start + BLOCK], segment)
    # Rounding can take a variance that is almost zero just below it.
    variances = weights[offset - layout.size(Role.RUNNING_VARIANCE) : offset]
    np.maximum(variances, 0, out=variances)
    if step is not None:
        return Model.of(weights)
    return Model(weights, weights_digest(weights), base=model.digest, update=total)


def _scaled(words: np.ndarray, segment: Segment) -> Weights:
    return words.astype(np.float32) * np.float32(2.0**-segment.fraction_bits)
