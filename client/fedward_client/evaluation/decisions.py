"""How the clinical question was answered for labelled patients, by the model and by clinicians."""

import math
from collections.abc import Sequence

import numpy as np

from fedward_client.data.dataset import Example
from fedward_core.arrays import Flags, Floats, Integers
from fedward_core.records import Record
from fedward_core.study.config import Study
from fedward_core.study.release import DecisionFigures, Estimate
from fedward_strategies.statistics import decision, metrics
from fedward_strategies.statistics.decision import NEGATIVE, POSITIVE, ScoredUnits
from fedward_strategies.statistics.histograms import patient_means


class ReaderComparison(Record):
    """The model and the site's clinicians, on the test patients who have a `reader` call."""

    readers: DecisionFigures
    model: DecisionFigures
    sensitivity_difference: Estimate | None
    cleared_difference: Estimate | None
    """The model's figure minus the clinicians', paired by patient."""


def figures_of(units: ScoredUnits, calls: Integers) -> DecisionFigures:
    tallies = decision.decision_tallies(calls, units.positive, units.patients)
    auc = metrics.patient_auc(units.log_odds, units.positive, units.patients)
    return decision.decision_figures(tallies, auc)


def against_readers(
    units: ScoredUnits, calls: Integers, examples: Sequence[Example], study: Study
) -> ReaderComparison | None:
    """A unit is called positive by the clinicians if any of its files is."""
    named = set(decision.positive_classes(study))
    has_call, says_so = (
        decision.any_in_unit(np.array(flags, bool), units.of_example)
        for flags in (
            [each.reader is not None for each in examples],
            [bool(named.intersection(each.reader or ())) for each in examples],
        )
    )
    if not has_call.any():
        return None
    read = ScoredUnits(
        units.log_odds[has_call],
        units.positive[has_call],
        units.patients[has_call],
        np.zeros(0, int),
    )
    ours, theirs = calls[has_call], np.where(says_so[has_call], POSITIVE, NEGATIVE)
    kept_more = (ours != NEGATIVE).astype(float) - (theirs != NEGATIVE)
    return ReaderComparison(
        readers=figures_of(read, theirs).model_copy(update={"auc": None}),
        model=figures_of(read, ours),
        sensitivity_difference=_paired(kept_more, read.positive, read.patients),
        cleared_difference=_paired(-kept_more, ~read.positive, read.patients),
    )


def _paired(differences: Floats, among: Flags, patients: Integers) -> Estimate | None:
    """Bonett and Price's interval (2012), which adds one discordant patient each way."""
    if not among.any():
        return None
    each = patient_means(differences[among], patients[among])
    padded, value = np.append(each, [-1, 1]), float(each.mean())
    half = metrics.Z95 * math.sqrt(padded.var() / len(padded))
    low, high = max(padded.mean() - half, -1), min(padded.mean() + half, 1)
    return Estimate(value=value, low=min(low, value), high=max(high, value), patients=len(each))
