"""Labels or pseudo-labels, and the cross-entropy against them.

The network's logits treat all classes as equally common (see `balance`), so a guess owes nothing to
any site's case mix, and a site without labels needs no estimate of its own. Each term of the loss
is adjusted by its own targets' frequencies. Without that, the commonest class would be guessed
most, learnt most, and then guessed still more.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from torch import Tensor
from torch.nn import functional

from fedward_core.local import Flags, Floats, Integers
from fedward_strategies import balance
from fedward_strategies.scores import probabilities

_NEVER = 1e-60
"""In place of a count of zero: its logarithm is finite, and its gradient is nothing."""


@dataclass(frozen=True)
class Targets:
    answers: Flags
    """(n, classes)"""
    sure: Flags
    """(n, decisions) One decision an example, or one a class in a multi-label study."""
    multi_label: bool
    is_smoothed: bool = False

    @classmethod
    def labelled(cls, truth: Flags, multi_label: bool) -> Self:
        return cls(truth, np.ones_like(truth if multi_label else truth[:, :1]), multi_label)

    @classmethod
    def guessed(cls, logits: Floats, threshold: float, multi_label: bool) -> Self:
        """`threshold` is over a half."""
        chances = probabilities(logits, multi_label)
        answers = chances >= threshold
        if multi_label:
            return cls(answers, answers | (1 - chances >= threshold), multi_label)
        return cls(answers, chances.max(axis=1)[:, None] >= threshold, multi_label)

    @property
    def teach(self) -> bool:
        """Whether two answers to one question occur. Otherwise the loss has no gradient."""
        present, absent = ((side & self.sure).any(axis=0) for side in (self.answers, ~self.answers))
        return bool((present & absent).any())

    @cached_property
    def log_priors(self) -> Floats:
        """Mostly unsmoothed: a site that lacks a class must not vote it down."""
        if self.is_smoothed:
            return balance.log_priors(self.answers, self.multi_label)
        present, absent = (
            np.log(np.maximum((side & self.sure).sum(axis=0), _NEVER))
            for side in (self.answers, ~self.answers)
        )
        priors: Floats = present - absent if self.multi_label else present
        return priors

    def summed_loss(self, logits: Tensor, rows: Integers) -> Tensor:
        """For those examples, counted only where the target is sure."""
        adjusted = logits + logits.new_tensor(self.log_priors)
        answers, sure = (logits.new_tensor(each[rows]) for each in (self.answers, self.sure))
        if self.multi_label:
            losses = functional.binary_cross_entropy_with_logits(
                adjusted, answers, reduction="none"
            )
        else:
            losses = -(adjusted.log_softmax(1) * answers).sum(1, keepdim=True)
        return (losses * sure).mean(1).sum()
