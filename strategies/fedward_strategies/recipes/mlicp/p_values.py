"""Conformal p-values. At a released confidence, a set is the outcomes whose p exceeds the risk."""

from collections.abc import Sequence

import numpy as np

from fedward_core.arrays import Floats
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.release import Calibration, Thresholds
from fedward_strategies.statistics.conformal import SCORE_EDGES, limits_of
from fedward_strategies.statistics.histograms import UNIT
from fedward_strategies.statistics.task import task_of

DIGITS = 9
"""So that a p-value of one in twenty does not exceed a risk of 1 - 0.95."""
JUST_OVER = 0.001


def shared_p_values(scores: Floats, calibration: Calibration) -> Floats:
    """(n, outcomes) In coarse steps: a release holds quantiles and thresholds, and no histogram."""
    levels = [(each.confidence, each.thresholds) for each in calibration.levels]
    p_values, held_at = _by_thresholds(scores, levels), np.zeros_like(scores)
    for confidence, thresholds in levels:
        held_at = np.maximum(held_at, (scores <= limits_of(thresholds)) * (1 - confidence))
    for outcome, cuts in enumerate(calibration.score_quantiles):
        parts = len(cuts) + 1
        above = 1 - np.searchsorted(cuts, scores[:, outcome]) / parts
        # The new patient counts too, among at least ten a part.
        bound = above + 1 / (parts * MIN_PATIENTS)
        # A threshold leaves room for the sums' noise and a quantile does not, so the set decides.
        floor = held_at[:, outcome]
        bound = np.where(bound.round(DIGITS) > floor.round(DIGITS), bound, floor + JUST_OVER)
        p_values[:, outcome] = np.minimum(p_values[:, outcome], bound)
    return p_values.round(DIGITS)


def site_p_values(
    scores: Floats,
    histograms: Floats,
    study: Study,
    fallback: Sequence[tuple[float, Thresholds]] = (),
) -> Floats:
    """(n, outcomes) One plus the site's patients in the score's bin or above, over one plus all.

    That is never under 1 / (patients + 1). Beyond all of the site's own scores, the federation's
    thresholds in `fallback` may take it lower, as they do the site's sets.
    """
    rows, outcomes = histograms[task_of(study).outcome_groups(study)], np.arange(scores.shape[1])
    at_or_above = np.cumsum(rows[:, -2::-1], axis=1)[:, ::-1] / UNIT
    rivals = at_or_above[outcomes, np.searchsorted(SCORE_EDGES, scores)]
    own = (1 + rivals) / (1 + rows[:, -1])
    p_values: Floats = np.where(rivals, own, np.minimum(own, _by_thresholds(scores, fallback)))
    return p_values.round(DIGITS)


def _by_thresholds(scores: Floats, levels: Sequence[tuple[float, Thresholds]]) -> Floats:
    """The least risk at which each outcome is ruled out."""
    risks = np.ones_like(scores)
    for confidence, thresholds in levels:
        risks = np.where(scores > limits_of(thresholds), np.minimum(risks, 1 - confidence), risks)
    return risks
