"""What is usual in the federation, from sums: the distributions that batches are held against."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fedward_core.arrays import Floats, Integers
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.release import Baseline, Baselines, Scaling, Thresholds
from fedward_core.training.data import Outputs
from fedward_strategies.statistics.conformal import credibility, prediction_sets, set_sizes
from fedward_strategies.statistics.histograms import (
    BINS,
    UNIT,
    first_bin_reaching,
    grid,
    histogram,
    patient_weights,
)
from fedward_strategies.statistics.task import Task

EDGES = {
    "uncertainty": grid(np.geomspace(1e-12, 0.25, BINS - 1)),
    "entropy": grid(np.geomspace(1e-6, 5, BINS - 1)),
    "distance": grid(np.geomspace(0.05, 50, BINS - 1)),
}
CONFORMAL_EDGES = {
    "credibility": grid(np.linspace(0, 1, BINS - 1)),
    # Means over findings lie from 0 to 2; other sizes are whole, up to a study's 100 classes.
    "set_size": grid(np.append(np.linspace(0, 2, BINS - 99), np.arange(3, 101))),
}
"""Of the measures that depend on the shared thresholds and quantiles."""
MAX_RELEASED_BINS = 40
SHRINKAGE = 0.1
"""Towards the mean variance, so that a nearly constant feature cannot dominate a distance."""


def moments(embeddings: NDArray[np.float32], patients: Integers) -> Floats:
    """(1 + 2 * width,) Patients, then the sums of each feature and of its square."""
    weights = patient_weights(patients)
    squares = np.einsum("n,nf,nf->f", weights, embeddings, embeddings)
    return np.concatenate([[weights.sum()], weights @ embeddings, squares])


def scaling_from(summed_moments: Floats) -> Scaling:
    mean, square = np.split(summed_moments[1:] / summed_moments[0], 2)
    return Scaling(mean=mean.tolist(), variance=np.maximum(square - mean**2, 0).tolist())


def deviations(scaling: Scaling) -> Floats:
    variance = np.array(scaling.variance)
    result: Floats = np.sqrt((1 - SHRINKAGE) * variance + SHRINKAGE * variance.mean() + 1e-12)
    return result


def standardised(embeddings: NDArray[np.float32], scaling: Scaling) -> Floats:
    result: Floats = (embeddings - np.array(scaling.mean)) / deviations(scaling)
    return result


def distances(embeddings: NDArray[np.float32], scaling: Scaling) -> Floats:
    """(n,) A training patient's is about one."""
    result: Floats = np.sqrt(np.mean(standardised(embeddings, scaling) ** 2, axis=1))
    return result


def measures(outputs: Outputs, scaling: Scaling, task: Task) -> dict[str, Floats]:
    """Each measure of EDGES, (n,)."""
    return {
        "uncertainty": outputs.uncertainty,
        "entropy": task.entropy(outputs.logits),
        "distance": distances(outputs.embeddings, scaling),
    }


def conformal_measures(
    logits: Floats, thresholds: Thresholds, quantiles: Sequence[Sequence[float]], task: Task
) -> dict[str, Floats]:
    """Each measure of CONFORMAL_EDGES, (n,)."""
    sets = prediction_sets(logits, thresholds, task)
    return {
        "credibility": credibility(logits, quantiles, task),
        "set_size": set_sizes(sets, task).mean(axis=1),
    }


def measure_histograms(measured: Mapping[str, Floats], patients: Integers) -> Floats:
    """(measures, BINS + 1) What a site adds to a calibration sum."""
    edges = EDGES | CONFORMAL_EDGES
    return np.stack([histogram(values, patients, edges[name]) for name, values in measured.items()])


def baselines_from(histograms: Floats) -> Baselines:
    return Baselines(patients=int(histograms[0, -1]), **_named(EDGES, histograms))


def with_conformal(baselines: Baselines, histograms: Floats) -> Baselines:
    return baselines.model_copy(update=_named(CONFORMAL_EDGES, histograms))


def _named(edges: Mapping[str, Floats], histograms: Floats) -> dict[str, Baseline]:
    rows = zip(edges, histograms, strict=True)
    return {name: _baseline(row[:-1], edges[name]) for name, row in rows}


def _baseline(bins: Floats, edges: Floats) -> Baseline:
    """Merge the fine bins, because one that holds a single patient would expose them."""
    cumulative = np.cumsum(bins)
    total = cumulative[-1]
    least = max(MIN_PATIENTS * UNIT, total / MAX_RELEASED_BINS)
    cuts, below = [], 0.0
    for index, weight in enumerate(cumulative):
        if weight - below >= least and total - weight >= least:
            cuts.append(index)
            below = weight

    def percentile(share: float) -> float:
        return float(edges[min(first_bin_reaching(bins, share * total / UNIT), len(edges) - 1)])

    return Baseline(
        edges=edges[cuts].tolist(),
        shares=(np.diff([0, *cumulative[cuts], total]) / total).tolist(),
        p95=percentile(0.95),
        p99=percentile(0.99),
    )
