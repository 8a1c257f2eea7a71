"""How good a model and its sets are: tallies that add up over sites, and the figures from them.

A site reads its own figures from its own tallies, so one definition serves it and the federation.
Tallies are in UNITs. Reading them takes only exactly rounded arithmetic, so that a replay on
another machine gives the same bits.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedward_core.arrays import Flags, Floats, Integers
from fedward_core.study.config import Study
from fedward_core.study.release import (
    ClassFigures,
    Confusion,
    Estimate,
    Performance,
    ReliabilityBin,
    SetResult,
)
from fedward_core.training.data import Labels
from fedward_strategies.statistics.conformal import outcome_names, referrals, set_sizes
from fedward_strategies.statistics.histograms import UNIT, patient_weights
from fedward_strategies.statistics.metrics import covered, wilson
from fedward_strategies.statistics.task import Task, task_of

RELIABILITY_BINS = 10
OVERALL_RATES = 6
SET_SIZE = 2
"""Its place among the overall rates."""


class AnswerTallies(NamedTuple):
    """Of the most probable answer."""

    rates: Floats
    """(classes, 4, 2) For sensitivity, specificity, precision and overlap: total and patients."""
    confusions: Floats
    """(decisions, answers, answers)"""
    reliability: Floats
    """(RELIABILITY_BINS, 3) The weight, and how much of it was stated and was right."""


def answer_tallies(logits: Floats, cases: Labels, task: Task) -> AnswerTallies:
    chances = task.by_question(np.exp(task.log_probabilities(logits)))
    true = task.by_question(task.true_outcomes(cases.truth)).argmax(axis=2)
    given, stated = chances.argmax(axis=2), chances.max(axis=2)
    _, decisions, answers = chances.shape
    weights = np.broadcast_to(UNIT * patient_weights(cases.patients)[:, None], given.shape)

    predicted = task.predicted(logits)
    rates = [
        [_rate(said == has, cases.patients, among) for among in (has, ~has, said, has | said)]
        for said, has in zip(predicted.T, cases.truth.T, strict=True)
    ]
    confusions = np.zeros((decisions, answers, answers))
    np.add.at(confusions, (np.arange(decisions), true, given), weights)
    reliability = np.zeros((RELIABILITY_BINS, 3))
    bins = np.minimum((stated * RELIABILITY_BINS).astype(int), RELIABILITY_BINS - 1)
    amounts = np.stack([weights, weights * stated, weights * (given == true)], axis=2)
    np.add.at(reliability, bins, amounts / decisions)
    return AnswerTallies(np.array(rates), confusions, reliability)


def performance_from(
    tallies: AnswerTallies, aucs: Sequence[Estimate | None], study: Study, least_in_a_bin: int
) -> Performance:
    """It needs at least one patient."""
    classes = []
    for name, auc, rates in zip(study.classes, aucs, tallies.rates, strict=True):
        sensitivity, specificity, precision, overlap = map(_estimate, rates)
        classes.append(
            ClassFigures(
                name=name,
                auc=auc,
                sensitivity=sensitivity,
                specificity=specificity,
                precision=precision,
                f1=overlap and f1_from(overlap),
            )
        )
    names = np.reshape(outcome_names(study), tallies.confusions.shape[:2]).tolist()
    return Performance(
        classes=classes,
        confusions=[
            Confusion(answers=answers, patients=(table / UNIT).tolist(), kappa=_kappa(table))
            for answers, table in zip(names, tallies.confusions, strict=True)
        ],
        reliability=[
            ReliabilityBin(stated=stated / weight, right=wilson(right / weight, _patients(weight)))
            for weight, stated, right in _merged(tallies.reliability, least_in_a_bin * UNIT)
        ],
    )


def set_tallies(sets: Flags, unfamiliar: Flags, cases: Labels, task: Task) -> Floats:
    """(OVERALL_RATES + outcomes, 2) Each rate's total and patients."""
    sizes = set_sizes(sets, task)
    overall = (
        covered(sets, cases.truth, task),
        referrals(sets, unfamiliar, task).mean(axis=1),
        sizes.mean(axis=1),
        (sizes == 0).mean(axis=1),
        (sizes > 1).mean(axis=1),
        unfamiliar,
    )
    everyone = np.ones(len(cases), bool)
    by_outcome = zip(sets.T, task.true_outcomes(cases.truth).T, strict=True)
    pairs = [*((values, everyone) for values in overall), *by_outcome]
    return np.array([_rate(values, cases.patients, among) for values, among in pairs])


def set_result_from(tallies: Floats, study: Study, confidence: float) -> SetResult:
    """It needs at least one patient."""
    patients = int(tallies[0, 1])
    means = (tallies[:OVERALL_RATES, 0] / (patients * UNIT)).tolist()
    coverage, referral, size, empty, ambiguous, unfamiliar = means
    # No variable between 0 and `largest` spreads more than a two-valued one, so Wilson's
    # interval for the scaled size is a safe one, even where every set is alike.
    largest = task_of(study).max_set_size(len(study.classes))
    return SetResult(
        confidence=confidence,
        coverage=wilson(coverage, patients),
        referral=wilson(referral, patients),
        set_size=through(wilson(size / largest, patients), lambda share: largest * share),
        empty=empty,
        ambiguous=ambiguous,
        unfamiliar=unfamiliar,
        outcomes=[_estimate(rate) for rate in tallies[OVERALL_RATES:]],
    )


def _rate(values: Floats | Flags, patients: Integers, among: Flags) -> tuple[float, int]:
    """Each patient adds their mean over those of their rows that are `among`."""
    weights = patient_weights(patients[among])
    return UNIT * float(weights @ values[among]), round(weights.sum())


def _estimate(rate: Floats) -> Estimate | None:
    total, patients = rate.tolist()
    return wilson(total / (patients * UNIT), int(patients)) if patients else None


def f1_from(overlap: Estimate) -> Estimate:
    """The overlap is the share rightly found, of those who have a class or are said to."""
    return through(overlap, lambda share: 2 * share / (1 + share))


def through(estimate: Estimate, rising: Callable[[float], float]) -> Estimate:
    ends = {end: rising(getattr(estimate, end)) for end in ("value", "low", "high")}
    return estimate.model_copy(update=ends)


def _kappa(table: Floats) -> Estimate | None:
    """Cohen's, with Wilson's interval for the agreement. None if only one answer is ever true."""
    rows, columns = ([math.fsum(line) for line in side] for side in (table, table.T))
    if np.count_nonzero(rows) < 2:
        return None
    total = math.fsum(rows)
    chance = math.fsum(np.multiply(rows, columns)) / (total * total)
    agreement = wilson(math.fsum(table.diagonal()) / total, _patients(total))
    return through(agreement, lambda share: max((share - chance) / (1 - chance), -1.0))


def _patients(weight: float) -> int:
    return max(round(weight / UNIT), 1)


def _merged(bins: Floats, least: float) -> Iterator[list[float]]:
    """Neighbours, joined until each holds `least` weight. What is left over joins the last."""
    held = np.zeros(bins.shape[1])
    for index, row in enumerate(bins):
        held = held + row
        remaining = math.fsum(bins[index + 1 :, 0])
        if held[0] and (not remaining or min(held[0], remaining) >= least):
            yield held.tolist()
            held = np.zeros_like(held)
