"""What a release may show of the evaluation's sum: nothing of a few patients, and no exact count.

Counts are rounded down, or a withheld one could be had by subtracting the others from the total.
A rate and its interval are restated for the rounded count, since 77% would say "10 of 13".
"""

import math
from typing import TypeVar, cast

from fedward_core.records import Record
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.release import (
    ClassFigures,
    Confusion,
    DecisionFigures,
    Estimate,
    Performance,
    ReliabilityBin,
    SetResult,
)
from fedward_strategies.statistics.metrics import Z95, auc_estimate, wilson
from fedward_strategies.statistics.performance import f1_from, through

_Shown = TypeVar("_Shown")
COUNT_STEP = 5
DIGITS = 2
FINE_AUC_FROM = 100
"""Patients on each side, from which four digits of an AUC do not tell how many there are."""


def shown_performance(performance: Performance) -> Performance:
    classes = [_class(each) for each in performance.classes]
    confusions = [_confusion(each) for each in performance.confusions]
    reliability = [
        ReliabilityBin(stated=round(each.stated, DIGITS), right=right)
        for each in performance.reliability
        if (right := shown_rate(each.right))
    ]
    return Performance(classes=classes, confusions=confusions, reliability=reliability)


def shown_sets(sets: SetResult) -> SetResult:
    """The overall rates are of all test patients, whose number is no secret."""
    estimates = {name: _rounded(each) for name, each in sets if isinstance(each, Estimate)}
    reasons = {n: round(getattr(sets, n), DIGITS) for n in ("empty", "ambiguous", "unfamiliar")}
    outcomes = tuple(map(shown_rate, sets.outcomes))
    return sets.model_copy(update=estimates | reasons | {"outcomes": outcomes})


def shown_decision(figures: DecisionFigures) -> DecisionFigures:
    """Each figure says something of both sides, so all go if either side is small."""
    positives, negatives = shown_count(figures.positives or 0), shown_count(figures.negatives or 0)
    if not (positives and negatives):
        return DecisionFigures(**dict.fromkeys(DecisionFigures.model_fields))
    rates = {name: shown_rate(each) for name, each in figures if isinstance(each, Estimate)}
    auc = figures.auc and auc_estimate(round(figures.auc.value, DIGITS), positives, negatives)
    shares = tuple(tuple(round(each, DIGITS) for each in row) for row in figures.shares or ())
    counts = {"positives": positives, "negatives": negatives}
    return figures.model_copy(update=rates | counts | {"auc": auc, "shares": shares or None})


def widened(shown: _Shown, noise: float, factor: float = 1) -> _Shown:
    """Every interval in `shown`, times `factor`, and with `noise` patients in each tally."""
    if isinstance(shown, Estimate):
        margin = Z95 * noise * math.sqrt(2) / max(shown.patients, 1)
        below, above = (
            math.sqrt(gap * gap + margin * margin)
            for gap in (factor * (shown.value - shown.low), factor * (shown.high - shown.value))
        )
        low = max(round(shown.value - below, DIGITS), min(shown.low, 0))
        high = min(round(shown.value + above, DIGITS), max(math.ceil(shown.high), 1))
        return shown.model_copy(update={"low": low, "high": high})
    if isinstance(shown, Record):
        return shown.model_copy(update={name: widened(each, noise, factor) for name, each in shown})
    if isinstance(shown, tuple):
        return cast(_Shown, tuple(widened(each, noise, factor) for each in shown))
    return shown


def _class(figures: ClassFigures) -> ClassFigures:
    """Each figure says something of both sides, so all go if either side is small."""
    having, others = shown_rate(figures.sensitivity), shown_rate(figures.specificity)
    if not (having and others and figures.auc and figures.f1 and shown_rate(figures.f1)):
        return figures.model_copy(update={name: None for name, _ in figures if name != "name"})
    digits = 4 if min(having.patients, others.patients) >= FINE_AUC_FROM else DIGITS
    auc = auc_estimate(round(figures.auc.value, digits), having.patients, others.patients)
    overlap = _restated(figures.f1.value / (2 - figures.f1.value), figures.f1.patients)
    return ClassFigures(
        name=figures.name,
        auc=auc,
        sensitivity=having,
        specificity=others,
        precision=shown_rate(figures.precision),
        f1=_rounded(f1_from(overlap)),
    )


def _confusion(confusion: Confusion) -> Confusion:
    """An empty cell is withheld like a small one, so that withholding says only "under ten"."""
    cells = [[shown_count(cell or 0) for cell in row] for row in confusion.patients]
    totals = [math.fsum(cell or 0 for cell in row) for row in confusion.patients]
    enough = sum(shown_count(total) is not None for total in totals) >= 2
    kappa = _rounded(confusion.kappa) if enough and confusion.kappa else None
    return Confusion(answers=confusion.answers, patients=cells, kappa=kappa)


def shown_count(patients: float) -> int | None:
    return _rounded_down(patients) if patients >= MIN_PATIENTS else None


def _rounded_down(patients: float) -> int:
    return int(patients) // COUNT_STEP * COUNT_STEP


def shown_rate(rate: Estimate | None) -> Estimate | None:
    if rate is None or rate.patients < MIN_PATIENTS:
        return None
    return _rounded(_restated(rate.value, rate.patients))


def _restated(share: float, patients: int) -> Estimate:
    shown = _rounded_down(patients)
    return wilson(round(share * shown) / shown, shown)


def _rounded(estimate: Estimate) -> Estimate:
    return through(estimate, lambda value: round(value, DIGITS))
