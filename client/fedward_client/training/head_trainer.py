"""One round of local training on a frozen backbone: logistic regression on stored features."""

import torch
from torch import Tensor
from torch.nn import functional

from fedward_client.training.corrections import GradientCorrections
from fedward_core.study.config import Study
from fedward_core.training.site import Objective
from fedward_strategies.nn.head import Head
from fedward_strategies.statistics.task import task_of

STEPS_PER_EPOCH = 30
RATE_SCALE = 2.5e4
"""Times the study's learning rate, over the number of features: the step of gradient descent.
The usual rate then moves a weight about as far in a round as Adam does in fine-tuning."""
BIAS_SHARE = 0.1
"""The bias learns as a feature would that held this share of all the variance."""


def train_head(
    head: Head,
    features: Tensor,
    targets: Tensor,
    objective: Objective,
    study: Study,
    round_number: int,
    corrections: GradientCorrections,
) -> float:
    """Full-batch Nesterov descent, in place. Returns the mean loss."""
    inputs = head.standardised(features)
    width = head.in_features
    # Each finding is a regression of its own, and the loss is their mean.
    problems = task_of(study).questions(head.out_features)
    # The loss bends by at most half the inputs' largest variance, so this cannot diverge.
    curvature = (_largest_variance(inputs) / width + BIAS_SHARE) / 2 + objective.penalty
    curvature += corrections.pull * max(1 / width, BIAS_SHARE)
    rate = study.rate_in(round_number) * min(RATE_SCALE, 1 / (curvature * study.learning_rate))
    optimiser = torch.optim.SGD(
        [
            {"params": head.weight, "lr": rate / width, "weight_decay": objective.penalty * width},
            {"params": head.bias, "lr": rate * BIAS_SHARE},
        ],
        momentum=0.9,
        nesterov=True,
    )
    steps, total = STEPS_PER_EPOCH * study.local_epochs, 0.0
    for _ in range(steps):
        loss = objective.loss(functional.linear(inputs, head.weight, head.bias), targets)
        (problems * loss).backward()
        corrections.add_pull()
        optimiser.step()
        corrections.add_push(1 / steps)
        optimiser.zero_grad()
        total += loss.item()
    return total / steps


def _largest_variance(inputs: Tensor) -> float:
    """About zero and along any direction, by power iteration."""
    direction = inputs[inputs.norm(dim=1).argmax()]
    for _ in range(10):
        direction = inputs.T @ (inputs @ functional.normalize(direction, dim=0)) / len(inputs)
    return float(direction.norm())
