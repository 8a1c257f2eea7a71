"""What a study predicts, and how its logits are read.

An *outcome* is something that a prediction set can hold, and a *question* is one choice among
outcomes. A single-label study has one question, whose outcomes are its classes. A multi-label study
has a question for each class: outcome 2c is "c absent" and outcome 2c + 1 is "c present".
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, TypeVar

import numpy as np

from fedward_core.arrays import Flags, Floats, Integers
from fedward_core.study.config import Study
from fedward_core.training.data import Labels
from fedward_strategies.statistics.histograms import patient_means, patient_weights

_Array = TypeVar("_Array", Floats, Flags)


class Task(ABC):
    """The arithmetic of one kind of prediction. An audit replays it, so keep its order."""

    exclusive: ClassVar[bool]
    """Whether an image has exactly one class."""
    unit: ClassVar[str]
    """What gets a prediction set, in the plural."""
    in_words: ClassVar[str]
    without_threshold: ClassVar[str] = "it is always in the set"

    @abstractmethod
    def outcome_names(self, classes: Sequence[str]) -> list[str]: ...

    @abstractmethod
    def questions(self, classes: int) -> int: ...

    @abstractmethod
    def max_set_size(self, classes: int) -> int:
        """How many outcomes one question has."""

    @abstractmethod
    def scores(self, logits: Floats) -> Floats:
        """(..., outcomes) The log odds against each outcome: its nonconformity score.

        Taken from logits, because probabilities saturate and would tie confident examples.
        """

    @abstractmethod
    def log_probabilities(self, logits: Floats) -> Floats:
        """(..., classes) to (..., outcomes)."""

    @abstractmethod
    def logits_from(self, log_probabilities: Floats) -> Floats:
        """The inverse of `log_probabilities`, whose rows need not add up to one."""

    @abstractmethod
    def true_outcomes(self, truth: Flags) -> Flags:
        """(n, classes) to (n, outcomes)."""

    @abstractmethod
    def present(self, outcomes: _Array) -> _Array:
        """(..., outcomes) to (..., classes): the outcomes that say "it is this class"."""

    @abstractmethod
    def predicted(self, logits: Floats) -> Flags:
        """(n, classes) The most probable outcome of each question."""

    @abstractmethod
    def log_odds_of_any(self, logits: Floats, classes: Sequence[int]) -> Floats:
        """(n,) That an example has at least one of `classes`."""

    @abstractmethod
    def priors_from(self, present: Floats, absent: Floats) -> Floats:
        """(classes,) Log priors, from how often each class is present and absent."""

    def question_of(self, class_number: int, classes: int) -> int:
        return class_number * self.questions(classes) // classes

    def by_question(self, outcomes: _Array) -> _Array:
        """(n, outcomes) to (n, questions, outcomes of each)."""
        size = self.max_set_size(self.present(outcomes).shape[1])
        return outcomes.reshape(len(outcomes), outcomes.shape[1] // size, size)

    def reported_classes(self, classes: int) -> range:
        """Of two exclusive classes only the second, since the first one's figures mirror it."""
        return range(int(self.exclusive and classes == 2), classes)

    def probabilities(self, logits: Floats) -> Floats:
        """(..., classes) The probability of each class."""
        return self.present(np.exp(self.log_probabilities(logits)))

    def log_odds(self, logits: Floats) -> Floats:
        """(n, classes) For each class. They rank examples as its probability does."""
        return -self.present(self.scores(logits))

    def accuracy(self, logits: Floats, truth: Flags) -> Floats:
        """(n,) The share of an example's questions whose most probable outcome is true."""
        right = self.true_outcomes(self.predicted(logits)) & self.true_outcomes(truth)
        share: Floats = right.sum(axis=1) / self.questions(truth.shape[1])
        return share

    def entropy(self, logits: Floats) -> Floats:
        """(n,) In nats, as a mean over the questions."""
        logs = self.log_probabilities(logits)
        total: Floats = -(np.exp(logs) * logs).sum(axis=-1)
        return total / self.questions(logits.shape[-1])

    def log_priors(self, labels: Labels) -> Floats:
        """(classes,) For logit adjustment (Menon et al., ICLR 2021), which handles imbalance.

        A site adds the log of its own class frequencies to the logits inside its loss. No site
        then pulls the model towards its case mix, or has to tell anyone what that mix is. One
        patient is added to each count, so that a class that a site lacks stays finite.
        """
        weights = patient_weights(labels.patients)
        return self.priors_from(weights @ labels.truth + 1, weights @ ~labels.truth + 1)

    def patient_losses(self, logits: Floats, labels: Labels) -> Floats:
        """(patients,) Mean cross-entropy."""
        logs, true = self.log_probabilities(logits), self.true_outcomes(labels.truth)
        losses = -(logs * true).sum(axis=1) / true.sum(axis=1)
        return patient_means(losses, labels.patients)

    def summed_loss(self, logits: Floats, labels: Labels) -> float:
        return float(self.patient_losses(logits, labels).sum())

    def outcome_groups(self, study: Study) -> Integers:
        """(outcomes,) Outcomes with the same number share one threshold and one guarantee."""
        outcomes = np.arange(len(self.outcome_names(study.classes)))
        if study.guarantee == "per-class":
            return outcomes
        return outcomes // self.max_set_size(len(study.classes))


class SingleLabel(Task):
    """Each image has exactly one of the study's classes."""

    exclusive = True
    unit = "images"
    in_words = "one class an image"

    def outcome_names(self, classes: Sequence[str]) -> list[str]:
        return list(classes)

    def questions(self, classes: int) -> int:
        return 1

    def max_set_size(self, classes: int) -> int:
        return classes

    def scores(self, logits: Floats) -> Floats:
        others = np.where(np.eye(logits.shape[-1], dtype=bool), -np.inf, logits[..., None, :])
        return np.asarray(np.logaddexp.reduce(others, axis=-1) - logits)

    def log_probabilities(self, logits: Floats) -> Floats:
        shifted = logits - logits.max(axis=-1, keepdims=True)
        return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))

    def logits_from(self, log_probabilities: Floats) -> Floats:
        return np.asarray(log_probabilities - log_probabilities.mean(axis=-1, keepdims=True))

    def true_outcomes(self, truth: Flags) -> Flags:
        return truth

    def present(self, outcomes: _Array) -> _Array:
        return outcomes

    def predicted(self, logits: Floats) -> Flags:
        return np.asarray(logits.argmax(axis=1)[:, None] == np.arange(logits.shape[1]))

    def log_odds_of_any(self, logits: Floats, classes: Sequence[int]) -> Floats:
        named = np.isin(np.arange(logits.shape[1]), classes)
        of_named, of_rest = (np.logaddexp.reduce(logits[:, s], axis=1) for s in (named, ~named))
        return np.asarray(of_named - of_rest)

    def priors_from(self, present: Floats, absent: Floats) -> Floats:
        return np.log(present)


class MultiLabel(Task):
    """Each image has any number of the study's classes, or none."""

    exclusive = False
    unit = "findings"
    in_words = "any number of classes an image"

    def outcome_names(self, classes: Sequence[str]) -> list[str]:
        return [outcome for name in classes for outcome in (f"no {name}", name)]

    def questions(self, classes: int) -> int:
        return classes

    def max_set_size(self, classes: int) -> int:
        return 2

    def scores(self, logits: Floats) -> Floats:
        return _interleave(logits, -logits)

    def log_probabilities(self, logits: Floats) -> Floats:
        return -np.logaddexp(0, self.scores(logits))

    def logits_from(self, log_probabilities: Floats) -> Floats:
        return log_probabilities[..., 1::2] - log_probabilities[..., ::2]

    def true_outcomes(self, truth: Flags) -> Flags:
        return _interleave(~truth, truth).astype(bool)

    def present(self, outcomes: _Array) -> _Array:
        return outcomes[..., 1::2]

    def predicted(self, logits: Floats) -> Flags:
        return logits > 0

    def log_odds_of_any(self, logits: Floats, classes: Sequence[int]) -> Floats:
        """Those of the likeliest. Findings come together, so a product would count them twice."""
        return np.asarray(logits[:, list(classes)].max(axis=1))

    def priors_from(self, present: Floats, absent: Floats) -> Floats:
        return np.log(present / absent)


class OutlinesOrNumber(MultiLabel):
    """Each class has one threshold, which is a structure's margin or a number's interval.

    An image's logit says whether a structure is there, or how large the number is.
    """

    unit = "images"
    in_words = "outlines or a number"
    without_threshold = "its margin or interval has no bound"

    def outcome_names(self, classes: Sequence[str]) -> list[str]:
        return list(classes)


SINGLE_LABEL, MULTI_LABEL, OUTLINES_OR_NUMBER = SingleLabel(), MultiLabel(), OutlinesOrNumber()


def task_of(study: Study) -> Task:
    if study.task != "classification":
        return OUTLINES_OR_NUMBER
    return MULTI_LABEL if study.multi_label else SINGLE_LABEL


def adjustment(labels: Labels, study: Study) -> Floats:
    """What training added to the logits. Private training may not use a site's case mix."""
    return np.zeros(len(study.classes)) if study.epsilon else task_of(study).log_priors(labels)


def _interleave(even: Floats | Flags, odd: Floats | Flags) -> Floats:
    pairs = np.stack([even, odd], axis=-1, dtype=np.float64)
    return pairs.reshape(*even.shape[:-1], 2 * even.shape[-1])
