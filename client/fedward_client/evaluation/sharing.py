"""A site's results with every small count taken out, for it to pass on if it chooses."""

from collections.abc import Iterator

from fedward_client.evaluation.diagnosis_judgement import judge
from fedward_client.evaluation.gain import ClassGain, Gain
from fedward_client.evaluation.results import SiteResults
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.release import Estimate, Manifest
from fedward_strategies.shared_results import (
    Figure,
    SharedResults,
    class_figures,
    decision_figures,
)
from fedward_strategies.statistics import small_counts
from fedward_strategies.statistics.metrics import auc_estimate, wilson
from fedward_strategies.statistics.performance import through
from fedward_strategies.statistics.task import task_of

SHARED_FILE = "results-to-share.json"


def shared_results(
    site: str, manifest: Manifest, results: SiteResults, gain: Gain | None
) -> SharedResults:
    judgement = judge(manifest, results, gain)
    opening = judgement.opening()
    return SharedResults(
        charter=manifest.charter.digest(),
        site=site,
        tone=opening.tone,
        headline=opening.headline,
        reasons=[concern.brief for concern in judgement.gravest_first],
        has_labels=results.has_labels,
        patients={split: _count(count) for split, count in results.patients.items()},
        figures=list(_figures(manifest.charter.study, results, gain)),
    )


def _figures(study: Study, results: SiteResults, gain: Gain | None) -> Iterator[Figure]:
    sets = results.at(study.confidence)
    if not (sets and results.performance):
        return
    if decision := results.decision:
        sides = _count(decision.positives or 0), _count(decision.negatives or 0)
        for figure in decision_figures(decision):
            # Each figure says something of both sides, so all go if either side is small.
            estimate = figure.estimate if all(sides) else None
            if estimate and figure.measure == "auc" and sides[0] and sides[1]:
                estimate = _rounded(auc_estimate(round(estimate.value, 2), sides[0], sides[1]))
            else:
                estimate = _rate(estimate)
            yield figure.model_copy(update={"estimate": estimate})
    performance = small_counts.shown_performance(results.performance)
    for figure in class_figures(study, performance, sets):
        is_shown = figure.measure == "auc"
        yield figure if is_shown else figure.model_copy(update={"estimate": _rate(figure.estimate)})
    if gain and gain.trained_alone:
        for index in task_of(study).reported_classes(len(study.classes)):
            each = gain.classes[index]
            yield Figure(measure="gain", of=each.name, estimate=_gain(each))


def _gain(gain: ClassGain) -> Estimate | None:
    difference = gain.personalised_less_alone
    if difference is None or gain.patients < MIN_PATIENTS:
        return None
    return _rounded(difference).model_copy(update={"patients": _count(difference.patients)})


def _count(patients: int) -> int | None:
    step = small_counts.COUNT_STEP
    return patients // step * step if patients >= MIN_PATIENTS else None


def _rate(rate: Estimate | None) -> Estimate | None:
    shown = rate and _count(rate.patients)
    return _rounded(wilson(round(rate.value * shown) / shown, shown)) if rate and shown else None


def _rounded(estimate: Estimate) -> Estimate:
    return through(estimate, lambda value: round(value, 3))
