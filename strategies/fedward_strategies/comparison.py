"""The difference between two models' AUCs on the same patients."""

import math

import numpy as np

from fedward_core.local import Flags, Floats, Integers
from fedward_core.release import Estimate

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
