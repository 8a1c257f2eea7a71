"""What a model made of labelled examples, in the form that calibration and evaluation sum."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from fedward_core.arrays import Flags, Floats, Integers
from fedward_core.report.formatting import stated_percent
from fedward_core.study.config import Study
from fedward_core.study.release import Estimate, Figure, Thresholds
from fedward_strategies.statistics.decision import ScoredUnits
from fedward_strategies.statistics.fitness import SLACK
from fedward_strategies.statistics.histograms import patient_weights

Key = tuple[str, str]
"""A figure's measure, and the structure that it is of, if any."""
COVERAGE, REFERRAL = ("coverage", ""), ("referral", "")


class Shares(NamedTuple):
    """Values from 0 to 1, and whose each is."""

    values: Floats | Flags
    patients: Integers

    def tally(self) -> Floats:
        """(2,) The patients' mean values summed, and what they lack of one each."""
        weights = patient_weights(self.patients)
        return np.array([weights @ self.values, weights @ (1.0 - self.values)])


class Scored(ABC):
    """A site's labelled examples under one model. A subclass is one task's arithmetic."""

    study: Study
    patients: Integers
    """Whose each row is."""

    @abstractmethod
    def among(self, rows: Flags) -> Self: ...

    @property
    def labelled(self) -> Self:
        """The rows whose truth is known."""
        return self

    def doubtful(self, unfamiliar: Flags) -> Flags:
        """The rows that cannot be assessed, from a flag for each example."""
        return unfamiliar

    @abstractmethod
    def histograms(self) -> Floats:
        """(classes, BINS + 1) Scores on SCORE_EDGES, as `histograms.histogram` counts them."""

    @abstractmethod
    def shares(self, thresholds: Thresholds, doubtful: Flags) -> dict[Key, Shares]:
        """For each of `keys`."""

    @abstractmethod
    def skill(self) -> Floats:
        """(classes + 1, 2) What adds up over sites to show that the model has learnt something."""

    @staticmethod
    @abstractmethod
    def keys(study: Study) -> list[Key]:
        """The figures that the federation sums. COVERAGE and REFERRAL are among them."""

    @staticmethod
    @abstractmethod
    def lack_of_skill(calibration: Floats, test: Floats, noise: float, study: Study) -> list[str]:
        """Why the model is unfit, from two splits' summed `skill`."""

    def question(self) -> ScoredUnits | None:
        """The units that get an answer, if the study asks a question."""
        return None

    def sides(self) -> list[tuple[Floats, Integers]]:
        """The scores that calibrate the question, of negatives and then of positives."""
        return list(units.true_scores()) if (units := self.question()) else []

    def calls(self, thresholds: Thresholds, doubtful: Flags) -> tuple[ScoredUnits, Integers]:
        """Every unit, and its decision. Only for a study that asks a question."""
        raise NotImplementedError


def estimate_in(figures: Sequence[Figure], measure: str, of: str = "") -> Estimate | None:
    return next(
        (each.estimate for each in figures if (each.measure, each.of) == (measure, of)), None
    )


def short_coverage(figures: Sequence[Figure], study: Study) -> Iterator[str]:
    """A sentence for each coverage that lies clearly under the study's confidence."""
    each_one = [each for each in figures if each.measure == "coverage" and each.of]
    for figure in each_one or [each for each in figures if each.measure == "coverage"]:
        if (found := figure.estimate) and found.high < study.confidence - SLACK:
            held = (
                f"Its margins held {found.value:.0%} of the {figure.of} of test patients"
                if figure.of
                else f"Its intervals held the truth for {found.value:.0%} of test patients"
            )
            yield f"{held}, against a target of {stated_percent(study.confidence)}."
