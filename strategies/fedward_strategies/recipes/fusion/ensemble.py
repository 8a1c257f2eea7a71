"""From three networks' features or answers to one row of logits."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedward_core.study.config import Study
from fedward_strategies.nn.task import TensorTask
from fedward_strategies.recipes.fusion.options import Options
from fedward_strategies.recipes.fusion.svm import problems_in


class Svm(nn.Module):
    """It computes in the precision of what it is given."""

    centre: Tensor
    scale: Tensor
    coefficients: Tensor
    """(problems, inputs), with the bias last."""
    directions: Tensor | None

    def __init__(self, study: Study, width: int) -> None:
        super().__init__()
        options = Options.of(study)
        is_rbf, count = options.combine == "rbf", options.fourier_features
        self._is_pair = problems_in(study) < len(study.classes)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        coefficients = torch.zeros(problems_in(study), 1 + (count if is_rbf else width))
        self.register_buffer("coefficients", coefficients)
        # They reach the sites among the initial weights, so nobody has to draw them again.
        directions = math.sqrt(2) * torch.randn(width, count // 2) if is_rbf else None
        self.register_buffer("directions", directions)

    def standardised(self, features: Tensor) -> Tensor:
        return (features - self.centre) * self.scale

    def inputs(self, standardised: Tensor) -> Tensor:
        """Under RBF, two rows' product is about 1 + exp(-|x - y|^2) (Rahimi and Recht, 2007)."""
        if self.directions is not None:
            angles = standardised @ self.directions.to(standardised)
            standardised = torch.cat([angles.cos(), angles.sin()], 1) / math.sqrt(angles.shape[1])
        return functional.pad(standardised, (0, 1), value=1)

    def forward(self, standardised: Tensor) -> Tensor:
        """A squared hinge's margin estimates 2p - 1, which near the boundary is half the logit."""
        margins = self.inputs(standardised) @ self.coefficients.to(standardised).T
        return torch.cat([-margins, margins], 1) if self._is_pair else 2 * margins


def averaged(logits: Tensor, task: TensorTask) -> Tensor:
    """From (networks, n, classes) to the logits of the mean probabilities."""
    return task.logits_from(task.log_probabilities(logits).logsumexp(0))


def voted(logits: Tensor, task: TensorTask) -> Tensor:
    """The mean probability counts as one more vote, shared out, which cannot overturn a majority.

    Without it there would be four scores in all, and no threshold between them.
    """
    each, mean = task.log_probabilities(logits), task.log_probabilities(averaged(logits, task))
    votes = functional.one_hot(each.argmax(-1), each.shape[-1]).sum(0).to(mean)
    return task.logits_from(torch.logaddexp(votes.log(), mean))
