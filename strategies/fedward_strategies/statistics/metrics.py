"""Rates and AUCs with their intervals, by patient."""

import math

import numpy as np

from fedward_core.arrays import Flags, Floats, Integers
from fedward_core.study.release import Estimate
from fedward_strategies.statistics.histograms import patient_weights
from fedward_strategies.statistics.task import Task

Z95 = 1.959964


def wilson(share: float, patients: int) -> Estimate:
    """With n as the patients, since one patient's images are no independent evidence."""
    share = min(max(share, 0.0), 1.0)
    pull = Z95 * Z95 / patients
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * (share * (1 - share) + pull / 4)) / (1 + pull)
    low, high = min(max(centre - half, 0), share), max(min(centre + half, 1), share)
    return Estimate(value=share, low=low, high=high, patients=patients)


def patient_rate(values: Floats | Flags, patients: Integers) -> Estimate | None:
    """The mean over patients of each one's mean of `values`, which lie from 0 to 1."""
    if not len(values):
        return None
    weights = patient_weights(patients)
    return wilson(float(np.average(values, weights=weights)), round(weights.sum()))


def covered(sets: Flags, truth: Flags, task: Task) -> Floats:
    """(n,) Whether each set holds the true answer; the mean over classes if multi-label."""
    true = task.true_outcomes(truth)
    share: Floats = (sets & true).sum(axis=1) / true.sum(axis=1)
    return share


def roc_curve(positive: Floats, negative: Floats) -> tuple[Floats, Floats] | None:
    """False and true positive rates, from the weight at each of a rising series of scores."""
    if not positive.any() or not negative.any():
        return None
    false, true = (np.append(0, np.cumsum(side[::-1])) for side in (negative, positive))
    return false / false[-1], true / true[-1]


def area(curve: tuple[Floats, Floats]) -> float:
    false, true = curve
    # fsum is exact, so a replay on another machine gives the same bits.
    return math.fsum(np.diff(false) * (true[1:] + true[:-1]) / 2)


def concordance(values: Floats, truth: Flags, patients: Integers) -> tuple[float, float]:
    """The AUC's excess over a half, times a weight; and that weight, P N / (P + N) in patients.

    Both add up over sites, as in van Elteren's test, and one patient moves either by at most one.
    By chance the excess has a variance of a twelfth of the weight.
    """
    distinct, rank = np.unique(values, return_inverse=True)
    having, lacking = (
        np.bincount(rank[side], patient_weights(patients[side]), len(distinct)).astype(np.float64)
        for side in (truth, ~truth)
    )
    if (curve := roc_curve(having, lacking)) is None:
        return 0.0, 0.0
    weight = float(having.sum() * lacking.sum() / (having.sum() + lacking.sum()))
    return weight * (area(curve) - 0.5), weight


def auc_from(excess: float, weight: float) -> float:
    """From a `concordance`, or a noisy sum of them."""
    return min(max(0.5 + excess / weight, 0), 1)


def patient_auc(values: Floats, truth: Flags, patients: Integers) -> Estimate | None:
    """Each patient weighs one on each side that they have."""
    excess, weight = concordance(values, truth, patients)
    sides = (len(np.unique(patients[side])) for side in (truth, ~truth))
    return auc_estimate(auc_from(excess, weight), *sides) if weight else None


def auc_estimate(auc: float, positives: int, negatives: int) -> Estimate:
    """A score interval on Hanley and McNeil's variance, with both counts in patients.

    Like Wilson's, it takes the variance at each candidate value, so an AUC of 1 from two
    patients still gets a wide interval.
    """
    candidates = np.arange(2001) / 2000
    between = (positives - 1) * (1 - candidates) / (2 - candidates)
    between += (negatives - 1) * candidates / (1 + candidates)
    variance = candidates * (1 - candidates) * (1 + between) / (positives * negatives)
    inside = np.append(candidates[(auc - candidates) ** 2 <= Z95 * Z95 * variance], auc)
    return Estimate(value=auc, low=inside.min(), high=inside.max(), patients=positives)


def exact_roc(values: Floats, truth: Flags) -> tuple[Floats, Floats] | None:
    """Over examples, for one class."""
    distinct, rank = np.unique(values, return_inverse=True)
    positive, negative = (np.bincount(rank, side, len(distinct)) for side in (truth, ~truth))
    return roc_curve(positive.astype(np.float64), negative.astype(np.float64))


MIN_EACH_SIDE = 5
"""Patients with the class, and without it. With fewer, the interval would be far too narrow."""


def auc_difference(
    first: Floats, second: Floats, truth: Flags, patients: Integers
) -> Estimate | None:
    """AUC of `first` less AUC of `second`, over images, with a 95% interval by patient.

    This is DeLong's paired variance for clustered data (Obuchowski, Biometrics 1997).
    """
    from scipy.stats import t

    fewer = min(len(np.unique(patients[side])) for side in (truth, ~truth))
    if fewer < MIN_EACH_SIDE:
        return None
    placements = _placements(first, truth) - _placements(second, truth)
    difference = float(placements[truth].mean())
    influence = (placements - difference) / np.where(truth, truth.sum(), (~truth).sum())
    by_patient = np.bincount(np.unique(patients, return_inverse=True)[1], influence)
    # The rarer side carries the variance, so it sets the degrees of freedom.
    half = t.ppf(0.975, fewer - 1) * math.sqrt(by_patient @ by_patient * fewer / (fewer - 1))
    low, high = max(difference - half, -1), min(difference + half, 1)
    return Estimate(value=difference, low=low, high=high, patients=len(by_patient))


def _placements(values: Floats, truth: Flags) -> Floats:
    """The share of the other side that each example is rightly ordered against; ties count half."""

    def share_below(others: Floats) -> Floats:
        ordered = np.sort(others)
        ranks = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
        return ranks / (2 * len(others))

    return np.where(truth, share_below(values[~truth]), 1 - share_below(values[truth]))


def auc_of(values: Floats | None, truth: Flags) -> float | None:
    curve = None if values is None else exact_roc(values, truth)
    return curve and area(curve)


def class_aucs(logits: Floats, truth: Flags, task: Task) -> list[float | None]:
    """Each class against the rest."""
    columns = zip(task.log_odds(logits).T, truth.T, strict=True)
    return [auc_of(*column) for column in columns]
