"""Labels or pseudo-labels, and the cross-entropy against them.

The network's logits treat all classes as equally common (`log_priors`), so a guess owes nothing to
any site's case mix, and a site without labels needs no estimate of its own. Each term of the loss
is adjusted by its own targets' frequencies. Without that, the commonest class would be guessed
most, learnt most, and then guessed still more.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from torch import Tensor

from fedward_core.arrays import Flags, Floats, Integers
from fedward_core.training.data import Labels
from fedward_strategies.nn.task import TENSOR_TASKS
from fedward_strategies.statistics.task import Task

_NEVER = 1e-60
"""In place of a count of zero: its logarithm is finite, and its gradient is nothing."""


@dataclass(frozen=True)
class Targets:
    """The answers that a term of the loss is taken against, and which of them count."""

    answers: Flags
    """(n, classes)"""
    sure: Flags
    """(n, decisions) One decision an example, or one a class in a multi-label study."""
    task: Task
    is_smoothed: bool = False

    @classmethod
    def labelled(cls, truth: Flags, task: Task) -> Self:
        return cls(truth, np.ones((len(truth), task.questions(truth.shape[1])), bool), task)

    @classmethod
    def guessed(cls, logits: Floats, threshold: float, task: Task) -> Self:
        """`threshold` is over a half."""
        reached = np.exp(task.log_probabilities(logits)) >= threshold
        return cls(task.present(reached), np.asarray(task.by_question(reached).any(axis=2)), task)

    @property
    def teach(self) -> bool:
        """Whether two answers to one question occur. Otherwise the loss has no gradient."""
        present, absent = ((side & self.sure).any(axis=0) for side in (self.answers, ~self.answers))
        return bool((present & absent).any())

    @cached_property
    def log_priors(self) -> Floats:
        """Mostly unsmoothed: a site that lacks a class must not vote it down."""
        if self.is_smoothed:
            return self.task.log_priors(Labels(np.arange(len(self.answers)), self.answers))
        present, absent = (
            np.maximum((side & self.sure).sum(axis=0), _NEVER)
            for side in (self.answers, ~self.answers)
        )
        return self.task.priors_from(present, absent)

    def summed_loss(self, logits: Tensor, rows: Integers) -> Tensor:
        """For those examples, counted only where the target is sure."""
        adjusted = logits + logits.new_tensor(self.log_priors)
        answers, sure = (logits.new_tensor(each[rows]) for each in (self.answers, self.sure))
        return (TENSOR_TASKS[self.task].losses(adjusted, answers) * sure).mean(1).sum()
