"""Each `statistics.task.Task` in PyTorch, for training, explanations and ONNX export."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

from fedward_core.study.config import Study
from fedward_strategies.statistics.task import (
    MULTI_LABEL,
    OUTLINES_OR_NUMBER,
    SINGLE_LABEL,
    Task,
    task_of,
)

_NEVER = 1e9
"""In place of infinity, which a traced graph would multiply by zero."""


class TensorTask(ABC):
    """A task's arithmetic on tensors. Logits are (..., classes)."""

    @abstractmethod
    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """(n, questions) Cross-entropy against 0/1 targets."""

    @abstractmethod
    def log_probabilities(self, logits: Tensor) -> Tensor:
        """(..., questions, outcomes of each)"""

    @abstractmethod
    def logits_from(self, log_probabilities: Tensor) -> Tensor:
        """The inverse of `log_probabilities`, whose rows need not add up to one."""

    @abstractmethod
    def probabilities(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def log_odds(self, logits: Tensor) -> Tensor:
        """(n, classes) A bare logit would count what raises every class alike."""

    @abstractmethod
    def scores(self, logits: Tensor) -> Tensor:
        """(n, questions, outcomes of each) The log odds against each outcome."""

    @abstractmethod
    def log_odds_of_any(self, logits: Tensor, classes: list[int]) -> Tensor:
        """(n,) That an example has at least one of `classes`."""


class _SingleLabel(TensorTask):
    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets, reduction="none")[:, None]

    def log_probabilities(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(-1).unsqueeze(-2)

    def logits_from(self, log_probabilities: Tensor) -> Tensor:
        return log_probabilities.squeeze(-2)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def log_odds(self, logits: Tensor) -> Tensor:
        others = logits[:, None] - _NEVER * torch.eye(logits.shape[1], device=logits.device)
        return logits - others.logsumexp(2)

    def scores(self, logits: Tensor) -> Tensor:
        return -self.log_odds(logits)[:, None]

    def log_odds_of_any(self, logits: Tensor, classes: list[int]) -> Tensor:
        rest = [number for number in range(logits.shape[1]) if number not in classes]
        return logits[:, classes].logsumexp(1) - logits[:, rest].logsumexp(1)


class _MultiLabel(TensorTask):
    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")

    def log_probabilities(self, logits: Tensor) -> Tensor:
        return functional.logsigmoid(-self.scores(logits))

    def logits_from(self, log_probabilities: Tensor) -> Tensor:
        return log_probabilities[..., 1] - log_probabilities[..., 0]

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def log_odds(self, logits: Tensor) -> Tensor:
        return logits

    def scores(self, logits: Tensor) -> Tensor:
        return torch.stack([logits, -logits], dim=-1)

    def log_odds_of_any(self, logits: Tensor, classes: list[int]) -> Tensor:
        return logits[:, classes].amax(1)


TENSOR_TASKS: dict[Task, TensorTask] = {
    SINGLE_LABEL: _SingleLabel(),
    MULTI_LABEL: _MultiLabel(),
    OUTLINES_OR_NUMBER: _MultiLabel(),
}


def tensor_task_of(study: Study) -> TensorTask:
    return TENSOR_TASKS[task_of(study)]
