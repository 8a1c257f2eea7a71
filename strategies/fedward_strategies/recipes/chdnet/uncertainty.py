"""The two kinds of doubt: a variance that the loss learns, and that of MC-dropout passes."""

import numpy as np
import torch
from torch import Tensor

from fedward_core.arrays import Floats
from fedward_strategies.nn.head import DROPOUT
from fedward_strategies.nn.task import TensorTask
from fedward_strategies.statistics.task import Task

LOG_SIGMA_LIMIT = 1.0
"""The loss is least at z = log(2 CE) / 2. Unbounded, it would fall without end on easy examples,
and ignore every hard one."""


def learned_variance_loss(
    logits: Tensor, log_sigma: Tensor, targets: Tensor, task: TensorTask
) -> Tensor:
    """The mean of exp(-2z) CE + z. `log_sigma` is z: (n, 1), or (n, classes) if multi-label."""
    entropy = task.losses(logits, targets)
    return (torch.exp(-2 * log_sigma) * entropy + log_sigma).mean()


def dropout_masks(passes: int, width: int) -> Floats:
    """(passes, width) Always the same, so that an example's result depends on nothing beside it."""
    kept = np.random.RandomState(0).random_sample((passes, width)) >= DROPOUT
    return kept / (1 - DROPOUT)


def mean_and_variance(passes: Floats, temperature: float, task: Task) -> tuple[Floats, Floats]:
    """From logits (n, passes, classes): the logits of the mean probability, and the variance."""
    logs = np.logaddexp.reduce(task.log_probabilities(passes), axis=1)
    logits = task.logits_from(logs)
    variance = task.probabilities(passes / temperature).var(axis=1).mean(axis=1)
    return logits / temperature, variance
