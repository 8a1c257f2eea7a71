"""Randomised response (Warner, 1965), so that no reader of the sums can be sure of a label.

Gaussian noise that hid a label from someone who knows every other patient would ruin the model. So
a few patients, picked in secret, get labels that are drawn from what their images suggest. Such a
label teaches nearly what a true one does, and nobody can tell which it is.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fedward_core.arrays import Flags, Floats
from fedward_core.study.config import Study
from fedward_core.training.data import Labels
from fedward_strategies.statistics.histograms import patient_weights
from fedward_strategies.statistics.noise import DRAWN_SHARE, Noise
from fedward_strategies.statistics.personal_head import SHARPNESSES, fitted_head, linear
from fedward_strategies.statistics.task import Task, task_of

FOLDS = 5
MAX_FITTED = 2000
"""Examples. More make the draws little better."""


def suggested_logits(features: NDArray[np.float32], labels: Labels, study: Study) -> Floats:
    """Each example's, with the site's case mix, from a head that never saw its patient's fold."""
    task, (logits, priors) = task_of(study), np.zeros((2, *labels.truth.shape))
    is_fitted = np.arange(len(labels)) % (len(labels) // MAX_FITTED + 1) == 0
    for fold in range(FOLDS):
        held = labels.patients % FOLDS == fold
        priors[held] = mix = task.log_priors(labels.among(~held))
        if (rows := is_fitted & ~held).any() and held.any():
            logits[held] = linear(features[held], *fitted_head(features, labels, mix, study, rows))
    sharpened: list[Floats] = [np.nan_to_num(logits) * each + priors for each in SHARPNESSES]
    return min(sharpened, key=lambda each: task.summed_loss(each, labels))


def randomised(labels: Labels, logits: Floats, task: Task, noise: Noise, name: str) -> Labels:
    """`logits` say what each image suggests. The same `noise` and `name` give the same result."""
    which = np.unique(labels.patients, return_inverse=True)[1]
    is_picked = noise.uniform(f"{name} picked", which.shape)[which] < DRAWN_SHARE
    drawn, control = (
        _drawn(replace(labels, patients=which), logits, task, noise, f"{name} {purpose}")
        for purpose in ("drawn", "control")
    )
    return replace(labels, truth=np.where(is_picked[:, None], drawn, labels.truth), control=control)


def unbiased(tally: Callable[[Labels], Floats], labels: Labels) -> Floats:
    """A sum over patients, which on average is that of their true labels whatever was drawn."""
    if labels.control is None:
        return tally(labels)
    of_control = tally(replace(labels, truth=labels.control, control=None))
    return (tally(labels) - DRAWN_SHARE * of_control) / (1 - DRAWN_SHARE)


def _drawn(labels: Labels, logits: Floats, task: Task, noise: Noise, name: str) -> Flags:
    """A patient's images share one draw, as their true labels mostly agree. But about one has a
    draw of its own, or labels that differ would be known to be true."""

    def draw(logits: Floats, purpose: str) -> Flags:
        odds = task.log_probabilities(np.nan_to_num(logits, posinf=0, neginf=0))
        gumbel = -np.log(-np.log(noise.uniform(f"{name} {purpose}", odds.shape)))
        return task.predicted(task.logits_from(odds + gumbel))

    weights, means = patient_weights(labels.patients), np.zeros_like(logits)
    np.add.at(means, labels.patients, weights[:, None] * logits)
    is_apart = noise.uniform(f"{name} apart", weights.shape) < weights
    return np.where(is_apart[:, None], draw(logits, "own"), draw(means, "shared")[labels.patients])
