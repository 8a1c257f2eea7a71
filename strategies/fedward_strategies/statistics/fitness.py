"""Whether a model may give confident answers: it must beat chance, and keep its promises."""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist

import numpy as np

from fedward_core.arrays import Floats
from fedward_core.report.formatting import stated_percent
from fedward_core.study.charter import MIN_SITE_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.release import DecisionFigures, Estimate
from fedward_core.training.data import Labels
from fedward_strategies.statistics.decision import ScoredUnits
from fedward_strategies.statistics.metrics import auc_from, concordance
from fedward_strategies.statistics.task import task_of

CHANCE = 0.02
"""How often a model that has learnt nothing may pass for fit."""
SLACK = 0.03
"""How far a whole interval may lie under a promise, which holds only on average."""


def concordances(logits: Floats, labels: Labels, study: Study) -> Floats:
    """(classes + 1, 2) `concordance` for each class, and then for the clinical question."""
    by_class = zip(task_of(study).log_odds(logits).T, labels.truth.T, strict=True)
    rows = [concordance(values, truth, labels.patients) for values, truth in by_class]
    if not study.positive:
        return np.array([*rows, (0, 0)])
    units = ScoredUnits.of(logits, labels, study)
    return np.array([*rows, concordance(units.log_odds, units.positive, units.patients)])


def judged_rows(study: Study) -> Sequence[int]:
    """The rows of `concordances` that decide: the question's, or else the classes'."""
    classes = len(study.classes)
    return [classes] if study.positive else task_of(study).reported_classes(classes)


def standard_scores(
    calibration: Floats, test: Floats, noise: float, study: Study, widening: float = 1
) -> list[tuple[str, float, float]]:
    """The name, AUC and standard score above chance, of the question or else of each class."""
    # Cross-fitted scores depend on each other, which doubles their variance.
    factor = 2 if study.is_cross_fitted else 1
    names, found = [*study.classes, " or ".join(study.positive)], []
    for row in judged_rows(study):
        excess, weight = (calibration[row] + test[row]).tolist()
        variance = max(factor * float(calibration[row, 1]) + float(test[row, 1]), 0) / 12
        variance *= widening * widening
        auc = auc_from(excess, max(weight, 1))
        found.append((names[row], auc, excess / math.sqrt(variance + noise * noise + 1e-9)))
    return found


def bar(tests: int) -> float:
    return round(NormalDist().inv_cdf(1 - CHANCE / tests), 3)


def no_better_than_chance(scores: list[tuple[str, float, float]]) -> Iterator[str]:
    name, auc, best = max(scores, key=lambda each: each[2])
    if best < bar(len(scores)):
        yield (
            f"The model is not shown to be better than chance: its {'best ' * (len(scores) > 1)}"
            f"AUC, for {name}, is {auc:.2f}, which on so many patients could be luck."
        )


def failures_at_a_site(logits: Floats, labels: Labels, study: Study) -> Iterator[str]:
    """One site has too few patients to prove skill, so it looks for evidence of none.

    `logits` are the shared model's, for patients whom it never saw.
    """
    found = concordances(logits, labels, study)
    enough = np.where(found[:, 1:] >= MIN_SITE_PATIENTS, found, 0)
    scores = [each for each in standard_scores(enough, 0 * enough, 0, study) if each[2]]
    if backwards := [each for each in scores if each[2] < -bar(len(scores))]:
        named = ", ".join(f"{name} (AUC {auc:.2f})" for name, auc, _ in backwards)
        yield f"At this site the shared model ranks patients backwards for {named}."
    elif scores and max(auc for _, auc, _ in scores) <= 0.5:
        yield "At this site the shared model is no better than chance."


def broken_promises(
    coverage: Estimate | None, decision: DecisionFigures | None, study: Study
) -> Iterator[str]:
    promises = (
        ("Its prediction sets held the truth for", "test", coverage, study.confidence),
        (
            "It found",
            "positive test",
            decision and decision.sensitivity,
            study.promised_sensitivity,
        ),
    )
    for words, whose, found, target in promises:
        if found and found.high < target - SLACK:
            measured = f"{words} {found.value:.0%} of {whose} patients"
            yield f"{measured}, against a target of {stated_percent(target)}."
