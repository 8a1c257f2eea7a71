"""Conformal thresholds from summed histograms, each site's own rule, and prediction sets."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fedward_core.arrays import Flags, Floats, Integers
from fedward_core.study.config import Study
from fedward_core.study.release import Thresholds
from fedward_core.training.data import Labels
from fedward_strategies.statistics.histograms import BINS, first_bin_reaching, grid, histogram
from fedward_strategies.statistics.task import Task, task_of

SCORE_EDGES = grid(np.sinh(np.linspace(-math.asinh(100), math.asinh(100), BINS - 1)))
"""Fine near zero, where the decisions are, and wide enough for saturated networks."""

MAX_QUANTILES = 20


def outcome_names(study: Study) -> list[str]:
    return task_of(study).outcome_names(study.classes)


def group_count(study: Study) -> int:
    return int(task_of(study).outcome_groups(study).max()) + 1


def score_histograms(logits: Floats, cases: Labels, study: Study) -> Floats:
    """(groups, BINS + 1) Of the true outcomes' scores: what a site adds to the calibration sum."""
    return np.stack([histogram(*each, SCORE_EDGES) for each in true_scores(logits, cases, study)])


def patients_needed(confidence: float) -> int:
    """The fewest calibration patients with which one site alone can give the guarantee."""
    return math.ceil(round(confidence / (1 - confidence), 9))


def site_thresholds(
    histograms: Floats, shared: Thresholds, study: Study, confidence: float, strict: bool = False
) -> Thresholds:
    """The shared threshold promises no single site its coverage; this rule does.

    `histograms` are the site's own. Where they suffice they decide alone: raising a threshold to
    the shared one would refer more and promise no more. Where they do not, `site_guarantee` says
    how much is promised, unless `strict` keeps the whole promise by never ruling the outcome out.
    """
    chosen: list[float | None] = []
    for group, fallback in zip(task_of(study).outcome_groups(study), shared, strict=True):
        row = histograms[group]
        patients = int(row[-1])
        # A margin that held every pixel of even a few patients would cover most of the image.
        if patients >= patients_needed(confidence) or study.task == "segmentation":
            chosen.append(soft_threshold(row, fallback, confidence, strict))
        elif strict or fallback is None:
            chosen.append(None)
        else:
            largest = _upper_edge(int(np.flatnonzero(row[:-1])[-1])) if patients else fallback
            chosen.append(None if largest is None else max(largest, fallback))
    return tuple(chosen)


def soft_threshold(
    row: Floats, shared: float | None, confidence: float, strict: bool
) -> float | None:
    """Like `site_thresholds` for one outcome, but one odd image of a few patients does not decide.

    With too few patients it is the larger of the shared threshold and the site's own quantile.
    """
    patients = int(row[-1])
    if patients >= patients_needed(confidence):
        return threshold_at(row, confidence * (patients + 1))
    if strict or shared is None:
        return None
    own = threshold_at(row, confidence * patients) if patients else shared
    return None if own is None else max(own, shared)


def site_guarantee(patients: int, confidence: float, of_a_margin: bool = False) -> float:
    """The coverage that `site_thresholds` promises, given the site's patients of an outcome."""
    if patients >= patients_needed(confidence):
        return confidence
    return (confidence if of_a_margin else 1) * patients / (patients + 1)


def limits_of(thresholds: Thresholds) -> Floats:
    """An outcome without a threshold is never ruled out."""
    return np.array([math.inf if each is None else each for each in thresholds])


def prediction_sets(logits: Floats, thresholds: Thresholds, task: Task) -> Flags:
    """(n, outcomes)"""
    return task.scores(logits) <= limits_of(thresholds)


def set_sizes(sets: Flags, task: Task) -> Integers:
    """(n, decisions) One decision an example, or one a class in a multi-label study."""
    sizes: Integers = task.by_question(sets).sum(axis=2)
    return sizes


def referrals(sets: Flags, unfamiliar: Flags, task: Task) -> Flags:
    """(n, decisions) A set of any size but one is undecided, and goes to a clinician."""
    referred: Flags = (set_sizes(sets, task) != 1) | unfamiliar[:, None]
    return referred


def credibility(logits: Floats, quantiles: Sequence[Sequence[float]], task: Task) -> Floats:
    """(n,) The largest conformal p-value: low where an example is typical of no outcome.

    An outcome too rare to have quantiles is left out, since its p-value would always be one.
    In a multi-label study, it is the mean over classes.
    """
    every_score = task.scores(logits)
    p_values = np.zeros_like(every_score)
    for outcome, cuts in enumerate(quantiles):
        if cuts:
            below = np.searchsorted(cuts, every_score[:, outcome])
            p_values[:, outcome] = 1 - below / (len(cuts) + 1)
    largest: Floats = task.by_question(p_values).max(axis=2).mean(axis=1)
    return largest


def true_scores(logits: Floats, cases: Labels, study: Study) -> Iterator[tuple[Floats, Integers]]:
    every_score = task_of(study).scores(logits)
    true = task_of(study).true_outcomes(cases.truth)
    groups = task_of(study).outcome_groups(study)
    for group in range(group_count(study)):
        rows, columns = np.nonzero(true & (groups == group))
        yield every_score[rows, columns], cases.patients[rows]


def threshold_at(row: Floats, weight: float) -> float | None:
    """The least score that has `weight` patients of a fine histogram at or below it."""
    return _upper_edge(first_bin_reaching(row[:-1], weight))


def _upper_edge(index: int) -> float | None:
    return float(SCORE_EDGES[index]) if index < len(SCORE_EDGES) else None
