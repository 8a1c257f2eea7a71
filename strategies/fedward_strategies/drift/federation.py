"""How far is a batch from the federation? A grade by effect size.

It is no test: by a test, even an unchanged site differs from the mixture of all sites. Nor is
the mixture's average all that the model knows. A member can lie far from it, and have taught the
model its own kind of image, so a batch that is like the site's own training images is near.
"""

import math
from enum import StrEnum

import numpy as np
from scipy.special import stdtrit

from fedward_core.arrays import Floats, Integers
from fedward_core.records import Record
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.release import Baseline, Calibration, Estimate
from fedward_core.training.data import Outputs
from fedward_strategies.drift.budget import ALPHA
from fedward_strategies.drift.whitening import Embeddings
from fedward_strategies.statistics.baselines import conformal_measures, measures, standardised
from fedward_strategies.statistics.histograms import patient_weights
from fedward_strategies.statistics.metrics import Z95, wilson
from fedward_strategies.statistics.task import task_of


class Grade(StrEnum):
    """How far a batch lies from the federation's patients."""

    NEAR = "near"
    SHIFTED = "shifted"
    FAR = "far"


class CutOffs(Record):
    """The values of a measure from which a batch is graded shifted, and far."""

    shifted: float
    far: float

    def grade(self, value: float) -> Grade:
        if value >= self.far:
            return Grade.FAR
        return Grade.SHIFTED if value >= self.shifted else Grade.NEAR


CUT_OFFS = {
    "mean_distance": CutOffs(shifted=0.3, far=0.8),
    "largest_gap": CutOffs(shifted=0.3, far=0.6),
    "unfamiliar": CutOffs(shifted=0.1, far=0.5),
}
"""The first lies between members and left-out hospitals in benchmarks/drift/left_out.py."""


class Comparison(Record):
    """One measure's distribution in the batch, against its baseline."""

    shares: tuple[float, ...]
    """Of patients, in the baseline's bins."""
    gap: Estimate
    """The largest difference between the two cumulative distributions."""


class FederationDistance(Record):
    """How a batch compares with the baselines of the whole federation."""

    grade: Grade
    """The worst of `grades`; only that of `unfamiliar` where the batch is `like_own_training`."""
    grades: dict[str, Grade]
    cut_offs: dict[str, CutOffs]
    mean_distance: Estimate
    """From the batch's mean embedding to the federation's, in standard deviations a feature."""
    own_distance: Estimate | None
    """Likewise, to the mean of the site's own training patients. None if it has under ten."""
    like_own_training: bool
    largest_gap: Estimate
    unfamiliar: Estimate
    uncertain: Estimate
    """The share past the uncertainty that 5% of the federation's patients exceed."""
    measures: dict[str, Comparison]


def federation_distance(
    outputs: Outputs,
    patients: Integers,
    calibration: Calibration,
    study: Study,
    training: tuple[Embeddings, Integers] | None = None,
) -> FederationDistance:
    """Every image counts, and every patient weighs one. It needs at least one patient.

    `training` has the embeddings and patients that the site itself gave to the study.
    """
    baselines = calibration.baselines
    measured = measures(outputs, calibration.scaling, task_of(study))
    if baselines.set_size:
        thresholds, quantiles = (
            calibration.thresholds(study.confidence),
            calibration.score_quantiles,
        )
        measured |= conformal_measures(outputs.logits, thresholds, quantiles, task_of(study))
    weights = patient_weights(patients)
    count = round(weights.sum())
    comparisons = {
        name: _compare(values, weights, getattr(baselines, name), baselines.patients)
        for name, values in measured.items()
    }

    def share_past(name: str, limit: float) -> Estimate:
        return wilson(float(weights @ (measured[name] > limit)) / count, count)

    def by_patient(embeddings: Embeddings, whose: Integers) -> Floats:
        return _patient_means(standardised(embeddings, calibration.scaling), whose)

    means = by_patient(outputs.embeddings, patients)
    own = None
    if training and len(taught := by_patient(*training)) >= MIN_PATIENTS:
        noise = float(taught.var(axis=0, ddof=1).mean()) / len(taught)
        own = _mean_distance(means - taught.mean(axis=0), noise)
    # By the value and not the interval's lower end: want of evidence must excuse nothing.
    is_like_own = own is not None and own.value < CUT_OFFS["mean_distance"].shifted
    graded = {
        "mean_distance": _mean_distance(means),
        "largest_gap": max((each.gap for each in comparisons.values()), key=lambda gap: gap.value),
        "unfamiliar": share_past("distance", baselines.distance.p99),
    }
    # By each interval's lower end, so that a small batch is not far by chance.
    grades = {name: CUT_OFFS[name].grade(figure.low) for name, figure in graded.items()}
    return FederationDistance(
        grade=grades["unfamiliar"] if is_like_own else max(grades.values(), key=list(Grade).index),
        own_distance=own,
        like_own_training=is_like_own,
        grades=grades,
        cut_offs=CUT_OFFS,
        uncertain=share_past("uncertainty", baselines.uncertainty.p95),
        measures=comparisons,
        **graded,
    )


def _compare(values: Floats, weights: Floats, baseline: Baseline, behind: int) -> Comparison:
    count = round(weights.sum())
    bins = np.searchsorted(baseline.edges, values)
    shares = np.bincount(bins, weights, len(baseline.shares)) / count
    gap = min(float(np.abs(np.cumsum(shares - baseline.shares)).max()), 1)
    # Smirnov's two-sample bound: the baseline is a sample too, of `behind` patients.
    margin = math.sqrt(math.log(2 / ALPHA) / 2 * (1 / count + 1 / behind))
    return Comparison(
        shares=shares.tolist(),
        gap=Estimate(
            value=gap, low=max(gap - margin, 0), high=min(gap + margin, 1), patients=count
        ),
    )


def _patient_means(features: Floats, patients: Integers) -> Floats:
    _, which, images = np.unique(patients, return_inverse=True, return_counts=True)
    means = np.zeros((len(images), features.shape[1]))
    np.add.at(means, which, features)
    means /= images[:, None]
    return means


def _mean_distance(means: Floats, noise: float = 0.0) -> Estimate:
    """From zero. `noise` is what the error of that zero adds to the squared distance."""
    count, width = means.shape
    total = means.sum(axis=0)
    if count < 3:
        # Too few to show their own spread, so the federation's, which is about one, stands in.
        value, margin = math.sqrt(np.mean(total**2)) / count, Z95 / math.sqrt(count)
        return Estimate(
            value=value, low=max(value - margin, 0), high=value + margin, patients=count
        )
    # The mean product of two different patients is the squared distance without the noise that
    # each adds to their own square. Its interval is the jackknife's.
    products = (means @ total - np.einsum("pf,pf->p", means, means)) / ((count - 1) * width)
    error = 2 * (count - 1) / (count - 2) * products.std(ddof=1) / math.sqrt(count)
    margin = stdtrit(count - 1, 1 - ALPHA / 2) * error
    squares = products.mean() - noise + np.array([-margin, 0, margin])
    low, value, high = np.sqrt(np.maximum(squares, 0))
    return Estimate(value=value, low=low, high=high, patients=count)
