"""What is usual in the federation, from sums: the distributions that batches are held against."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedward_core.arrays import Flags, Floats, in_chunks
from fedward_core.study.release import Calibration, Scaling, Thresholds
from fedward_core.training.data import Outputs
from fedward_strategies.statistics.conformal import credibility, prediction_sets, set_sizes
from fedward_strategies.statistics.task import Task

TAIL_REACH = 2.2
MIN_UNFAMILIAR = 1.4
SHRINKAGE = 0.1
"""Towards the mean variance, so that a nearly constant feature cannot dominate a distance."""


def deviations(scaling: Scaling) -> Floats:
    variance = np.array(scaling.variance)
    result: Floats = np.sqrt((1 - SHRINKAGE) * variance + SHRINKAGE * variance.mean() + 1e-12)
    return result


def standardised(embeddings: NDArray[np.float32], scaling: Scaling) -> Floats:
    result: Floats = (embeddings - np.array(scaling.mean)) / deviations(scaling)
    return result


def distances(embeddings: NDArray[np.float32], scaling: Scaling) -> Floats:
    """(n,) A training patient's is about one."""
    squares = [np.mean(standardised(rows, scaling) ** 2, axis=1) for rows in in_chunks(embeddings)]
    result: Floats = np.sqrt(np.concatenate(squares))
    return result


def unfamiliar_beyond(median: float, ninth_decile: float) -> float:
    """The distance that about one in a hundred of the federation's own images exceeds.

    It is read from the body of the distribution, since noise hides the few patients in the tail.
    """
    return round(max(median + TAIL_REACH * (ninth_decile - median), MIN_UNFAMILIAR), 4)


def unfamiliar_among(outputs: Outputs, calibration: Calibration) -> Flags:
    """(n,) Written so that an embedding that is not a number is unfamiliar too."""
    return ~(
        distances(outputs.embeddings, calibration.scaling) <= calibration.baselines.distance.p99
    )


def measures(outputs: Outputs, scaling: Scaling, task: Task) -> dict[str, Floats]:
    """Each measure that needs no threshold, (n,)."""
    return {
        "uncertainty": outputs.uncertainty,
        "entropy": task.entropy(outputs.logits),
        "distance": distances(outputs.embeddings, scaling),
    }


def conformal_measures(
    logits: Floats, thresholds: Thresholds, quantiles: Sequence[Sequence[float]], task: Task
) -> dict[str, Floats]:
    """Each measure that depends on the shared thresholds, (n,)."""
    sets = prediction_sets(logits, thresholds, task)
    return {
        "credibility": credibility(logits, quantiles, task),
        "set_size": set_sizes(sets, task).mean(axis=1),
    }
