"""What a release may show of the evaluation's sum: nothing of a few patients, and no exact count.

Counts are rounded down, or a withheld one could be had by subtracting the others from the total.
"""

import math

from fedward_core.charter import MIN_PATIENTS
from fedward_core.release import (
    ClassFigures,
    Confusion,
    Estimate,
    Performance,
    ReliabilityBin,
    SetResult,
)

COUNT_STEP = 5
DIGITS = 2
AUC_DIGITS = 4
"""An AUC is no ratio of two counts of patients, so its digits give none away."""


def shown_performance(performance: Performance) -> Performance:
    classes = [_class(each) for each in performance.classes]
    confusions = [_confusion(each) for each in performance.confusions]
    reliability = [
        ReliabilityBin(stated=round(each.stated, DIGITS), right=right)
        for each in performance.reliability
        if (right := _shown(each.right))
    ]
    return Performance(classes=classes, confusions=confusions, reliability=reliability)


def shown_sets(sets: SetResult) -> SetResult:
    """The overall rates are of all test patients, who are too many to be withheld."""
    estimates = {name: _rounded(each) for name, each in sets if isinstance(each, Estimate)}
    reasons = {n: round(getattr(sets, n), DIGITS) for n in ("empty", "ambiguous", "unfamiliar")}
    outcomes = tuple(map(_shown, sets.outcomes))
    return sets.model_copy(update=estimates | reasons | {"outcomes": outcomes})


def _class(figures: ClassFigures) -> ClassFigures:
    """Each figure says something of both sides, so all go if either side is small."""
    enough = _shown(figures.sensitivity) and _shown(figures.specificity)
    shown = {
        name: _shown(each, AUC_DIGITS if name == "auc" else DIGITS) if enough else None
        for name, each in figures
        if isinstance(each, Estimate)
    }
    return figures.model_copy(update=shown)


def _confusion(confusion: Confusion) -> Confusion:
    """An empty cell is withheld like a small one, so that withholding says only "under ten"."""
    cells = [[_count(cell or 0) for cell in row] for row in confusion.patients]
    totals = [math.fsum(cell or 0 for cell in row) for row in confusion.patients]
    enough = sum(_count(total) is not None for total in totals) >= 2
    kappa = _shown(confusion.kappa) if enough else None
    return Confusion(answers=confusion.answers, patients=cells, kappa=kappa)


def _count(patients: float) -> int | None:
    return _rounded_down(patients) if patients >= MIN_PATIENTS else None


def _rounded_down(patients: float) -> int:
    return int(patients) // COUNT_STEP * COUNT_STEP


def _shown(estimate: Estimate | None, digits: int = DIGITS) -> Estimate | None:
    return _rounded(estimate, digits) if estimate and estimate.patients >= MIN_PATIENTS else None


def _rounded(estimate: Estimate, digits: int = DIGITS) -> Estimate:
    value = round(estimate.value, digits)
    return Estimate(
        value=value,
        low=min(round(estimate.low, DIGITS), value),
        high=max(round(estimate.high, DIGITS), value),
        patients=_rounded_down(estimate.patients),
    )
