"""From logits to probabilities, losses and nonconformity scores.

An *outcome* is something that a prediction set can hold: a class, or in a multi-label study a
class being absent or present. There, outcome 2c is "c absent" and outcome 2c + 1 "c present".
"""

from typing import TypeVar

import numpy as np

from fedward_core.local import Flags, Floats

_Array = TypeVar("_Array", Floats, Flags)


def log_probabilities(logits: Floats, multi_label: bool) -> Floats:
    """(..., classes) to (..., outcomes)."""
    if multi_label:
        return -np.logaddexp(0, scores(logits, multi_label))
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))  # type: ignore[no-any-return]


def probabilities(logits: Floats, multi_label: bool) -> Floats:
    """(..., classes) The probability of each class being the case."""
    outcomes = np.exp(log_probabilities(logits, multi_label))
    return outcomes[..., 1::2] if multi_label else outcomes


def entropy(logits: Floats, multi_label: bool) -> Floats:
    """(n,) In nats; in a multi-label study, the mean over classes."""
    logs = log_probabilities(logits, multi_label)
    total: Floats = -(np.exp(logs) * logs).sum(axis=-1)
    return total / logits.shape[-1] if multi_label else total


def scores(logits: Floats, multi_label: bool) -> Floats:
    """(..., outcomes) The log odds against each outcome.

    Taken from logits, because probabilities saturate and would tie confident examples.
    """
    if multi_label:
        return _interleave(logits, -logits)
    others = np.where(np.eye(logits.shape[-1], dtype=bool), -np.inf, logits[..., None, :])
    return np.logaddexp.reduce(others, axis=-1) - logits  # type: ignore[no-any-return]


def true_outcomes(truth: Flags, multi_label: bool) -> Flags:
    """(n, classes) to (n, outcomes)."""
    return _interleave(~truth, truth).astype(bool) if multi_label else truth


def by_decision(outcomes: _Array, multi_label: bool) -> _Array:
    """(n, outcomes) to (n, decisions, answers): one decision, or one a class if multi-label."""
    answers = 2 if multi_label else outcomes.shape[1]
    return outcomes.reshape(len(outcomes), outcomes.shape[1] // answers, answers)


def _interleave(even: Floats | Flags, odd: Floats | Flags) -> Floats:
    pairs = np.stack([even, odd], axis=-1, dtype=np.float64)
    return pairs.reshape(*even.shape[:-1], 2 * even.shape[-1])
