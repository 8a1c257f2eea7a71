"""A site's change to the weights as it enters a round's sum: clipped, noisy and within its ring."""

import math

import numpy as np

from fedward_core.protocol.ring import Ring, Segment
from fedward_core.study.config import Study
from fedward_core.training.site import Update
from fedward_core.training.weights import Layout, Role, Weights
from fedward_strategies.driver import StudyState
from fedward_strategies.secure_sum.averaging import (
    RUNNING,
    TRAINED,
    noisy_ring,
    places_in,
    training_ring,
)
from fedward_strategies.statistics.noise import LARGEST_DRAW, Contribution, Exact, Privacy

UPDATE_NOISE = 0.5
"""Of each weight's change, as a share of the root mean square change in its tensor."""
UPDATE_CLIP = 8.0
"""Likewise."""
HEAD_UPDATE_MU = 4.0
STATISTICS_NOISE = 0.05
"""Of each change in a batch statistic, as a share of that change."""
SCALE_NOISE = 0.1
"""Of the deviation that a site gives for a large tensor, as a share of it."""
LOSS_NOISE = 0.5
"""Of a loss that is summed over patients."""


def round_ring(
    study: Study, layout: Layout, state: StudyState, sites: int, done: int, rounds: int
) -> Ring:
    """For the round after `done` of `rounds`, whose noise will fall with the learning rate."""
    if not state.count_noise:
        return training_ring(layout)
    if not done:
        return noisy_ring(layout)
    # Rounded, because maths libraries differ in the last bit and a replay must not.
    fall = round(study.rate_in(done + 1, rounds) / study.rate_in(done, rounds), 3)
    return noisy_ring(layout, [fall * each for each in state.update_noise], sites)


def loss_deviation(privacy: Privacy) -> float:
    return privacy.deviation("train", LOSS_NOISE, 0)


def update_contribution(
    update: Update,
    ring: Ring,
    layout: Layout,
    patients: float,
    everyone: int,
    study: Study,
    privacy: Privacy,
    validation: Exact,
) -> Contribution:
    """A site's clipped change and its losses, each with its noise, weighted by its patients.

    No `epsilon` is claimed for it: the noise follows the size of the site's own change.
    """
    share, unit = min(patients / everyone, 1), float(bool(privacy.sharers))
    # Each starts with an empty array, as a layout may have no small tensor.
    small, of_small = [update.change[:0]], [update.change[:0]]
    large, of_large, start = [], [], 0
    for tensor, place in places_in(ring, layout):
        if place == RUNNING:
            break
        change = update.change[start : (start := start + tensor.size)]
        size = math.sqrt(float(change @ change) / tensor.size)
        if unit:
            np.clip(change, -UPDATE_CLIP * size, UPDATE_CLIP * size, out=change)
        # A linear head bears far more noise than a network, and needs it: it is a sum of features.
        of_head = math.sqrt(tensor.size / max(patients, 1)) / HEAD_UPDATE_MU
        deviation = unit * size * max(UPDATE_NOISE, of_head * study.is_frozen)
        if place == TRAINED:
            small.append(change)
            of_small.append(np.full_like(change, deviation))
            continue
        of_large.append(deviation)
        if ring.is_narrow(segment := ring.segments[place]):
            deviation = _fit(change, UPDATE_CLIP * size, deviation, share, segment)
        large.append(Exact(change, deviation, share))
    running, scales = update.change[layout.size(Role.TRAINED) :], np.array(of_large, np.float32)
    shared = [
        Exact(np.concatenate(small), np.concatenate(of_small), share),
        Exact(running, unit * STATISTICS_NOISE * np.abs(running), share),
        Exact(np.array([update.loss]), loss_deviation(privacy) / max(patients, 1), share),
        validation,
    ]
    return [*shared, Exact(scales, SCALE_NOISE * scales, share), *large] if large else shared


def _fit(change: Weights, most: float, deviation: float, share: float, segment: Segment) -> float:
    """Make a change of at most `most` fit a narrow segment with its noise, and give that noise.

    Only one that is many times the sites' mean of the round before has to be shortened.
    """
    limit = 2.0**segment.whole_bits
    # A small site's part would round to nothing. With half a step of noise it is right on
    # average, and there is room for that down to a share of 1 in 4,096.
    deviation = max(deviation, min(segment.error_bound(1) / share, limit / 8))
    if limit < (peak := most + LARGEST_DRAW * deviation) < math.inf:
        change *= limit / peak
        deviation *= limit / peak
    return deviation
