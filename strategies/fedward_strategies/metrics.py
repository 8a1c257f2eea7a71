"""Rates and AUCs with their intervals, by patient."""

import math

import numpy as np

from fedward_core.local import Flags, Floats, Integers
from fedward_core.release import Estimate
from fedward_strategies.histograms import patient_weights
from fedward_strategies.scores import scores, true_outcomes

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


def covered(sets: Flags, truth: Flags, multi_label: bool) -> Floats:
    """(n,) Whether each set holds the true answer; the mean over classes if multi-label."""
    true = true_outcomes(truth, multi_label)
    share: Floats = (sets & true).sum(axis=1) / true.sum(axis=1)
    return share


def evidence(logits: Floats, multi_label: bool) -> Floats:
    """(n, classes) The log odds for each class, which rank examples as its probability does."""
    return logits if multi_label else -scores(logits, multi_label)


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
