"""Predicted numbers against true ones: split conformal intervals, and the clinical question.

Scores are in standard deviations of the target, so that one grid suits any unit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from fedward_core.arrays import Flags, Floats, Integers
from fedward_core.study.config import Study
from fedward_core.study.release import Calibration, Thresholds
from fedward_core.training.data import Labels, Sample
from fedward_strategies.statistics import fitness
from fedward_strategies.statistics.conformal import SCORE_EDGES, limits_of
from fedward_strategies.statistics.decision import ScoredUnits, any_in_unit, decided
from fedward_strategies.statistics.histograms import histogram
from fedward_strategies.statistics.metrics import concordance
from fedward_strategies.tasks.scored import COVERAGE, REFERRAL, Key, Scored, Shares

MAE = ("mae", "")
ERROR_CLIP = 2.0
"""In a sum, no patient's error counts for more than this many standard deviations."""
USUAL_REACH = 1.2
"""Of an 80% interval around the mean, which is all that a model without skill has."""


class TargetScale(NamedTuple):
    """The mean and standard deviation of the number, and the values that it can take."""

    centre: float
    spread: float
    least: float = -math.inf
    most: float = math.inf


class Measurement(NamedTuple):
    """What a model makes of one image, examination or patient."""

    value: float
    """Not a number if there is a `reason`."""
    widening: float = 1.0
    """How much less sure than usual the value is."""
    reason: str = ""
    """Why nothing could be measured."""


def units_of(samples: Sequence[Sample]) -> Integers:
    """(n,) Each sample's unit, numbered in the order of their first samples."""
    numbers: dict[tuple[str, ...], int] = {}
    keys = ((each.patient, *each.unit) for each in samples)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def reach(scale: TargetScale, thresholds: Thresholds, widening: float = 1.0) -> float:
    """Half an interval's width, in the target's unit. Infinite without a threshold."""
    return float(limits_of(thresholds)[0]) * scale.spread * widening


def beyond_cutoff(values: Floats, widening: Floats, scale: TargetScale, study: Study) -> Floats:
    """How far values lie on the positive side of the study's cutoff. Zero where there is none."""
    assert study.cutoff is not None
    distance = study.cutoff.side * (values - study.cutoff.number)
    return np.asarray(np.nan_to_num(distance / (scale.spread * widening)))


def log_odds_factor(calibration: Calibration) -> float:
    """For `beyond_cutoff`, if errors are logistic and as wide as the shared 80% interval says."""
    (width,) = calibration.thresholds(0.8)
    return math.log(9) / max(width or USUAL_REACH, 1e-3)


@dataclass(frozen=True)
class ScoredNumbers(Scored):
    """A row for each image, examination or patient. An unknown truth is not a number."""

    study: Study
    scale: TargetScale
    of_example: Integers
    """Each example's row, or -1."""
    patients: Integers
    truth: Floats
    values: Floats
    widening: Floats

    @classmethod
    def of(
        cls,
        study: Study,
        scale: TargetScale,
        samples: Sequence[Sample],
        measured: Sequence[Measurement],
    ) -> Self:
        """`measured` is in the order of `units_of`."""
        units = units_of(samples)
        first = np.unique(units, return_index=True)[1]
        truth = np.array([samples[n].number for n in first], float)
        patients = np.unique([samples[n].patient for n in first], return_inverse=True)[1]
        values, widening = np.array([each[:2] for each in measured], float).reshape(-1, 2).T
        return cls(study, scale, units, patients, truth, values, widening)

    def among(self, rows: Flags) -> Self:
        renumbered = np.append(np.where(rows, np.cumsum(rows) - 1, -1), -1)
        arrays = {each.name: getattr(self, each.name)[rows] for each in fields(self)[3:]}
        return replace(self, of_example=renumbered[self.of_example], **arrays)

    @property
    def labelled(self) -> Self:
        return self.among(~np.isnan(self.truth))

    @property
    def measured(self) -> Self:
        """Those with a value. The others are promised no interval, and are never ruled out."""
        return self.among(~np.isnan(self.values))

    @property
    def errors(self) -> Floats:
        return np.abs(self.values - self.truth)

    @property
    def scores(self) -> Floats:
        return self.errors / (self.scale.spread * self.widening)

    def histograms(self) -> Floats:
        measured = self.measured
        return histogram(measured.scores, measured.patients, SCORE_EDGES)[None]

    def doubtful(self, unfamiliar: Flags) -> Flags:
        known = self.of_example >= 0
        return any_in_unit(unfamiliar[known], self.of_example[known]) | np.isnan(self.values)

    def shares(self, thresholds: Thresholds, doubtful: Flags) -> dict[Key, Shares]:
        measured = self.measured
        clipped = np.minimum(measured.errors / (ERROR_CLIP * self.scale.spread), 1)
        return {
            COVERAGE: Shares(measured.scores <= limits_of(thresholds), measured.patients),
            REFERRAL: Shares(doubtful, self.patients),
            MAE: Shares(clipped, measured.patients),
        }

    def question(self) -> ScoredUnits | None:
        return self.measured._units() if self.study.cutoff else None

    def calls(self, thresholds: Thresholds, doubtful: Flags) -> tuple[ScoredUnits, Integers]:
        units = self._units()
        return units, decided(units.log_odds, thresholds, doubtful)

    def as_classes(self) -> tuple[Floats, Labels]:
        """Logits and labels of the question, or else of lying above the mean."""
        measured, centre = self.measured, self.scale.centre
        logits, truth = (measured.values - centre) / self.scale.spread, measured.truth > centre
        if units := self.question():
            logits, truth = units.log_odds, units.positive
        return logits[:, None], Labels(measured.patients, truth[:, None])

    def skill(self) -> Floats:
        logits, labels = self.as_classes()
        row = concordance(logits[:, 0], labels.truth[:, 0], labels.patients)
        return np.array([(0, 0), row] if self.study.cutoff else [row, (0, 0)], float)

    @staticmethod
    def keys(study: Study) -> list[Key]:
        return [COVERAGE, REFERRAL, MAE]

    @staticmethod
    def lack_of_skill(calibration: Floats, test: Floats, noise: float, study: Study) -> list[str]:
        ((name, auc, score),) = fitness.standard_scores(calibration, test, noise, study)
        name = name if study.cutoff else f"{name} above its mean"
        return list(fitness.no_better_than_chance([(name, auc, score)]))

    def _units(self) -> ScoredUnits:
        assert self.study.cutoff is not None
        beyond = beyond_cutoff(self.values, self.widening, self.scale, self.study)
        positive = self.study.cutoff.side * (self.truth - self.study.cutoff.number) >= 0
        return ScoredUnits(beyond, positive, self.patients, self.of_example)
