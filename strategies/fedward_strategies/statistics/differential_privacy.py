"""Patient-level differential privacy: each site's clipped, noised gradient of a linear head.

Every site adds all the noise that its own patients need, so their guarantee rests on no other
party and not on the secure sum. Neighbouring datasets differ by one patient with all their images.
"""

import functools
import os
import warnings

import numpy as np
from numpy.typing import NDArray

from fedward_core.arrays import Floats
from fedward_core.study.config import Study
from fedward_core.training.data import Labels
from fedward_strategies.statistics.histograms import patient_weights
from fedward_strategies.statistics.task import Task

CLIP = 0.7
"""For inputs of length one. It is about a patient's gradient before anything is learnt."""


@functools.cache
def noise_multiplier(epsilon: float, delta: float, rounds: int) -> float:
    """Every patient is in every round, so nothing is claimed for sampling."""
    from opacus.accountants.utils import get_noise_multiplier

    with warnings.catch_warnings():
        # The accountant takes the logarithm of one less the sampling rate.
        warnings.simplefilter("ignore")
        multiplier: float = get_noise_multiplier(
            target_epsilon=epsilon,
            target_delta=delta,
            sample_rate=1,
            steps=rounds,
            accountant="prv",
            epsilon_tolerance=epsilon / 100,
        )
    return multiplier


def clipped_gradient(
    inputs: NDArray[np.float32], logits: Floats, cases: Labels, task: Task
) -> Floats:
    """(classes, width) Summed over patients, each of whom adds a length of at most one."""
    errors = (task.probabilities(logits) - cases.truth) / np.sqrt(inputs.shape[1])
    errors *= patient_weights(cases.patients)[:, None]
    total = np.zeros((logits.shape[1], inputs.shape[1]))
    order = np.argsort(cases.patients, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(cases.patients[order])) + 1):
        gradient = errors[rows].T @ inputs[rows]
        # A patient who makes the network overflow must not show by making the site refuse.
        if np.isfinite(length := np.linalg.norm(gradient)):
            total += gradient / max(length, CLIP)
    return total


def with_noise(gradient: Floats, study: Study) -> Floats:
    """From the operating system's generator: the study's seed is known to the coordinator."""
    from scipy.special import ndtri

    assert study.epsilon is not None, "only a private study adds noise"
    bits = np.frombuffer(os.urandom(8 * gradient.size), np.uint64) >> np.uint64(12)
    normal: Floats = ndtri((bits + 0.5) / 2**52).reshape(gradient.shape)
    return gradient + noise_multiplier(study.epsilon, study.delta, study.rounds) * normal
