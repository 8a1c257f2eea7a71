"""The two kinds of doubt: a variance that the loss learns, and that of MC-dropout passes."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedward_core.local import Floats
from fedward_strategies.recipes.standard.head import DROPOUT
from fedward_strategies.scores import log_probabilities, probabilities

LOG_SIGMA_LIMIT = 1.0
"""The loss is least at z = log(2 CE) / 2. Unbounded, it would fall without end on easy examples,
and ignore every hard one."""


def learned_variance_loss(
    logits: Tensor, log_sigma: Tensor, targets: Tensor, multi_label: bool
) -> Tensor:
    """The mean of exp(-2z) CE + z. `log_sigma` is z: (n, 1), or (n, classes) if multi-label."""
    if multi_label:
        entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    else:
        entropy = functional.cross_entropy(logits, targets, reduction="none")[:, None]
    return (torch.exp(-2 * log_sigma) * entropy + log_sigma).mean()


def dropout_masks(passes: int, width: int) -> Floats:
    """(passes, width) Always the same, so that an example's result depends on nothing beside it."""
    kept = np.random.RandomState(0).random_sample((passes, width)) >= DROPOUT
    return kept / (1 - DROPOUT)


def mean_and_variance(
    passes: Floats, temperature: float, multi_label: bool
) -> tuple[Floats, Floats]:
    """From logits (n, passes, classes): the logits of the mean probability, and the variance."""
    logs = np.logaddexp.reduce(log_probabilities(passes, multi_label), axis=1)
    logits = logs[:, 1::2] - logs[:, ::2] if multi_label else logs - logs.mean(1, keepdims=True)
    variance = probabilities(passes / temperature, multi_label).var(axis=1).mean(axis=1)
    return logits / temperature, variance
