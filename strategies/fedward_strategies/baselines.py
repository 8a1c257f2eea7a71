"""What is usual in the federation: uncertainty, entropy and embedding distance, from sums."""

import numpy as np
from numpy.typing import NDArray

from fedward_core.charter import MIN_PATIENTS
from fedward_core.local import Floats, Integers, Outputs
from fedward_core.release import Baseline, Baselines, Scaling
from fedward_strategies.histograms import (
    BINS,
    UNIT,
    first_bin_reaching,
    grid,
    histogram,
    patient_weights,
)
from fedward_strategies.scores import entropy

EDGES = {
    "uncertainty": grid(np.geomspace(1e-12, 0.25, BINS - 1)),
    "entropy": grid(np.geomspace(1e-6, 5, BINS - 1)),
    "distance": grid(np.geomspace(0.05, 50, BINS - 1)),
}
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


def standardised(embeddings: NDArray[np.float32], scaling: Scaling) -> Floats:
    variance = np.array(scaling.variance)
    shrunk = (1 - SHRINKAGE) * variance + SHRINKAGE * variance.mean() + 1e-12
    result: Floats = (embeddings - np.array(scaling.mean)) / np.sqrt(shrunk)
    return result


def measures(outputs: Outputs, scaling: Scaling, multi_label: bool) -> dict[str, Floats]:
    """Each measure of EDGES, (n,). A training patient's distance is about one."""
    return {
        "uncertainty": outputs.uncertainty,
        "entropy": entropy(outputs.logits, multi_label),
        "distance": np.sqrt(np.mean(standardised(outputs.embeddings, scaling) ** 2, axis=1)),
    }


def measure_histograms(measured: dict[str, Floats], patients: Integers) -> Floats:
    """(measures, BINS + 1) What a site adds to the calibration sum."""
    return np.stack([histogram(measured[name], patients, EDGES[name]) for name in EDGES])


def baselines_from(histograms: Floats) -> Baselines:
    named = zip(EDGES, histograms, strict=True)
    return Baselines(
        patients=int(histograms[0, -1]),
        **{name: _baseline(row[:-1], EDGES[name]) for name, row in named},
    )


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
