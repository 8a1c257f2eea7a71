"""Thresholds and baselines from protocol 1's exact histograms of 1,024 bins."""

from collections.abc import Mapping

import numpy as np

from fedward_core.arrays import Floats
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.release import Baseline, Baselines, Scaling, Thresholds
from fedward_strategies.statistics.conformal import (
    MAX_QUANTILES,
    SCORE_EDGES,
    threshold_at,
)
from fedward_strategies.statistics.histograms import (
    BINS,
    UNIT,
    first_bin_reaching,
    grid,
)
from fedward_strategies.statistics.task import task_of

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


def scaling_from(summed_moments: Floats) -> Scaling:
    mean, square = np.split(summed_moments[1:] / summed_moments[0], 2)
    return Scaling(mean=mean.tolist(), variance=np.maximum(square - mean**2, 0).tolist())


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


def shared_thresholds(histograms: Floats, study: Study, confidence: float) -> Thresholds:
    """Covers the mixture of the sites, weighted by their patients, for any number of sites.

    Swapping one patient for a fresh one from the same site moves cumulative weight by at most
    one, which is why the rank is confidence * N + 1 and not the usual confidence * (N + 1).
    """
    by_group = [threshold_at(row, confidence * row[-1] + 1) for row in histograms]
    return tuple(by_group[group] for group in task_of(study).outcome_groups(study))


def score_quantiles(histograms: Floats, study: Study) -> tuple[tuple[float, ...], ...]:
    """For each outcome, all that a release may say of its scores: equal parts of ten or more."""

    def cuts(row: Floats) -> tuple[float, ...]:
        parts = min(int(row[-1]) // MIN_PATIENTS, MAX_QUANTILES)
        found = (threshold_at(row, row[-1] * part / parts) for part in range(1, parts))
        return tuple(float(SCORE_EDGES[-1]) if cut is None else cut for cut in found)

    return tuple(cuts(histograms[group]) for group in task_of(study).outcome_groups(study))
