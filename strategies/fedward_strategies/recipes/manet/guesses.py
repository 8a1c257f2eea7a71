"""Pseudo-labels, and the loss against them.

The network's logits treat all classes as equally common (see `balance`), so a guess owes nothing to
any site's case mix, and a site without labels needs no estimate of its own. The loss is adjusted by
how often each class was guessed, as the labelled loss is by how often each was labelled. Without
that, the commonest class would be guessed most, learnt most, and then guessed still more.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from torch import Tensor
from torch.nn import functional

from fedward_core.local import Flags, Floats, Integers
from fedward_strategies.balance import log_priors
from fedward_strategies.scores import probabilities


@dataclass(frozen=True)
class Guesses:
    answers: Flags
    """(n, classes)"""
    sure: Flags
    """(n, decisions) One decision an example, or one a class in a multi-label study."""
    multi_label: bool

    @classmethod
    def of(cls, logits: Floats, threshold: float, multi_label: bool) -> Self:
        """`threshold` is over a half."""
        chances = probabilities(logits, multi_label)
        answers = chances >= threshold
        if multi_label:
            return cls(answers, answers | (1 - chances >= threshold), multi_label)
        return cls(answers, answers.any(axis=1, keepdims=True), multi_label)

    @cached_property
    def priors(self) -> Floats:
        if not self.multi_label:
            return log_priors(self.answers, multi_label=False)
        findings = zip(self.answers.T, self.sure.T, strict=True)
        return np.concatenate([log_priors(each[sure, None], True) for each, sure in findings])

    def summed_loss(self, logits: Tensor, rows: Integers) -> Tensor:
        """Cross-entropy for those examples, counted only where the guess is sure."""
        adjusted = logits + logits.new_tensor(self.priors)
        answers, sure = (logits.new_tensor(each[rows]) for each in (self.answers, self.sure))
        if self.multi_label:
            losses = functional.binary_cross_entropy_with_logits(
                adjusted, answers, reduction="none"
            )
        else:
            losses = functional.cross_entropy(adjusted, answers, reduction="none")[:, None]
        return (losses * sure).mean(1).sum()
