"""How good a model and its sets are, by patient. Every figure here can be had from a sum."""

import math

import numpy as np

from fedward_core.local import Cases, Flags, Floats, Integers
from fedward_core.release import Estimate, Evaluation, Thresholds
from fedward_core.study import Study
from fedward_strategies.conformal import SCORE_EDGES, prediction_sets, set_sizes
from fedward_strategies.histograms import BINS, UNIT, histogram, patient_weights
from fedward_strategies.scores import scores, true_outcomes

Z95 = 1.959964


def wilson(share: float, patients: int) -> Estimate:
    """With n as the patients, since one patient's images are no independent evidence."""
    share = min(max(share, 0.0), 1.0)
    pull = Z95**2 / patients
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


def set_quality(sets: Flags, truth: Flags, multi_label: bool) -> tuple[Floats, Floats, Floats]:
    """Each example's coverage, referral and set size; means over classes if multi-label."""
    true = true_outcomes(truth, multi_label)
    sizes = set_sizes(sets, multi_label)
    covered = (sets & true).sum(axis=1) / true.sum(axis=1)
    return covered, (sizes != 1).mean(axis=1), sizes.mean(axis=1)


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
    candidates = np.linspace(0, 1, 2001)
    between = (positives - 1) * (1 - candidates) / (2 - candidates)
    between += (negatives - 1) * candidates / (1 + candidates)
    variance = candidates * (1 - candidates) * (1 + between) / (positives * negatives)
    inside = np.append(candidates[(auc - candidates) ** 2 <= Z95**2 * variance], auc)
    return Estimate(value=auc, low=inside.min(), high=inside.max(), patients=positives)


def exact_roc(values: Floats, truth: Flags) -> tuple[Floats, Floats] | None:
    """Over examples, for one class."""
    distinct, rank = np.unique(values, return_inverse=True)
    positive, negative = (np.bincount(rank, side, len(distinct)) for side in (truth, ~truth))
    return roc_curve(positive.astype(np.float64), negative.astype(np.float64))


def evaluation_length(study: Study) -> int:
    return 4 + len(study.classes) * 2 * (BINS + 1)


def evaluation_vector(logits: Floats, cases: Cases, thresholds: Thresholds, study: Study) -> Floats:
    """What a site adds to the evaluation sum: four totals, then two histograms a class."""
    sets = prediction_sets(logits, thresholds, study.multi_label)
    weights = patient_weights(cases.patients) * UNIT
    totals = [weights @ values for values in set_quality(sets, cases.truth, study.multi_label)]
    histograms = [
        histogram(values[side], cases.patients[side], SCORE_EDGES)
        for values, truth in zip(evidence(logits, study.multi_label).T, cases.truth.T, strict=True)
        for side in (truth, ~truth)
    ]
    return np.concatenate([[cases.patient_count, *totals], *histograms])


def evaluation_from(total: Floats) -> Evaluation:
    patients = int(total[0])
    coverage, referral, set_size = (total[1:4] / (patients * UNIT)).tolist()
    histograms = total[4:].reshape(-1, 2, BINS + 1)[..., :-1]
    curves = [roc_curve(positive, negative) for positive, negative in histograms]
    return Evaluation(
        patients=patients,
        auc=tuple(curve and area(curve) for curve in curves),
        coverage=wilson(coverage, patients),
        referral=wilson(referral, patients),
        set_size=set_size,
    )
