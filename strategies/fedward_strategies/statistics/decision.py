"""The clinical question: one score and one answer for each image, examination or patient.

A decision is a prediction set over two outcomes, negative and positive, each at a confidence of its
own. Positive stays in the set with the study's sensitivity, and negative with its specificity.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np

from fedward_core.arrays import Flags, Floats, Integers
from fedward_core.study.config import Study
from fedward_core.study.release import DecisionFigures, Estimate, Thresholds
from fedward_core.training.data import Labels
from fedward_strategies.statistics.conformal import limits_of
from fedward_strategies.statistics.histograms import patient_weights
from fedward_strategies.statistics.metrics import wilson
from fedward_strategies.statistics.task import task_of


class Decision(StrEnum):
    """The answer to a study's clinical question."""

    NEGATIVE = "negative"
    UNDECIDED = "undecided"
    POSITIVE = "positive"
    CANNOT_ASSESS = "cannot assess"


NEGATIVE, UNDECIDED, POSITIVE, CANNOT_ASSESS = range(len(Decision))
"""Places in `Decision`, for arrays."""
TALLIES = (2, 2, 3)


def confidences(study: Study) -> tuple[float, float]:
    """For the outcomes negative and positive."""
    return study.specificity, study.promised_sensitivity


def positive_classes(study: Study) -> list[int]:
    return [study.classes.index(name) for name in study.positive]


def unit_log_odds(logits: Floats, units: Integers, study: Study) -> Floats:
    """(units,) The log of the mean odds of a unit's images. `units` count from zero.

    One worrying view then outweighs several plain ones, and their number does not matter.
    """
    odds = task_of(study).log_odds_of_any(logits, positive_classes(study))
    summed = np.full(units.max(initial=-1) + 1, -np.inf)
    np.logaddexp.at(summed, units, odds)
    return np.asarray(summed - np.log(np.bincount(units)))


def any_in_unit(flags: Flags, units: Integers) -> Flags:
    return np.asarray(np.bincount(units, flags) > 0)


@dataclass(frozen=True)
class ScoredUnits:
    """Labelled units, each with its log odds of being positive."""

    log_odds: Floats
    positive: Flags
    patients: Integers
    of_example: Integers
    """Each example's unit."""

    @classmethod
    def of(cls, logits: Floats, labels: Labels, study: Study) -> Self:
        named = np.arange(len(labels)) if labels.units is None else labels.units
        _, first, units = np.unique(named, return_index=True, return_inverse=True)
        positive = any_in_unit(labels.truth[:, positive_classes(study)].sum(axis=1) > 0, units)
        return cls(unit_log_odds(logits, units, study), positive, labels.patients[first], units)

    def true_scores(self) -> Iterator[tuple[Floats, Integers]]:
        """For negatives and then positives: the log odds against the truth, and whose each is."""
        yield self.log_odds[~self.positive], self.patients[~self.positive]
        yield -self.log_odds[self.positive], self.patients[self.positive]


def decided(log_odds: Floats, thresholds: Thresholds, doubtful: Flags) -> Integers:
    """(units,) If the two thresholds cross, only the sensitivity's decides.

    A `doubtful` unit holds an image that the model cannot judge, and gets no diagnosis.
    """
    of_negative, of_positive = limits_of(thresholds)
    calls = np.where(log_odds > of_negative, POSITIVE, UNDECIDED)
    return np.where(doubtful, CANNOT_ASSESS, np.where(-log_odds > of_positive, NEGATIVE, calls))


def decision_tallies(calls: Integers, positive: Flags, patients: Integers) -> Floats:
    """TALLIES: two tables of truth by call. They add up over sites.

    In the first a patient weighs one on each side that they have, and in the second one in all.
    """
    calls = np.where(calls == CANNOT_ASSESS, UNDECIDED, calls)
    overall, tallies = patient_weights(patients), np.zeros(TALLIES)
    for row, side in enumerate((~positive, positive)):
        tallies[0, row] = np.bincount(calls[side], patient_weights(patients[side]), 3)
        tallies[1, row] = np.bincount(calls[side], overall[side], 3)
    return tallies


def decision_figures(tallies: Floats, auc: Estimate | None) -> DecisionFigures:
    (negatives, positives), (healthy, ill) = tallies.clip(0).tolist()
    everyone = [a + b for a, b in zip(healthy, ill, strict=True)]
    total, answered = math.fsum(everyone), everyone[NEGATIVE] + everyone[POSITIVE]

    def rate(part: float, whole: float) -> Estimate | None:
        return wilson(part / whole, max(round(whole), 1)) if whole > 1e-9 else None

    return DecisionFigures(
        positives=round(math.fsum(positives)),
        negatives=round(math.fsum(negatives)),
        auc=auc,
        sensitivity=rate(math.fsum(positives[UNDECIDED:]), math.fsum(positives)),
        cleared=rate(negatives[NEGATIVE], math.fsum(negatives)),
        specificity=rate(math.fsum(negatives[:POSITIVE]), math.fsum(negatives)),
        undecided=rate(everyone[UNDECIDED], total),
        errors=rate(healthy[POSITIVE] + ill[NEGATIVE], answered),
        positive_predictive_value=rate(ill[POSITIVE], everyone[POSITIVE]),
        negative_predictive_value=rate(healthy[NEGATIVE], everyone[NEGATIVE]),
        shares=[[cell / total for cell in row] for row in (healthy, ill)] if total else None,
    )
