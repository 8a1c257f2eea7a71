"""A site's results with every small count taken out, for it to pass on if it chooses."""

from collections.abc import Iterator

from fedward_client.evaluation.diagnosis_judgement import judge
from fedward_client.evaluation.gain import ClassGain, Gain
from fedward_client.evaluation.judgement import Severity
from fedward_client.evaluation.results import SiteResults
from fedward_client.tasks import task_part
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.release import Estimate, Figure, Manifest
from fedward_strategies.shared_results import (
    SharedResults,
    class_figures,
    decision_figures,
)
from fedward_strategies.statistics.performance import through
from fedward_strategies.statistics.small_counts import (
    DIGITS,
    shown_count,
    shown_decision,
    shown_performance,
    shown_rate,
)
from fedward_strategies.statistics.task import task_of

SHARED_FILE = "results-to-share.json"


def shared_results(
    site: str, manifest: Manifest, results: SiteResults, gain: Gain | None
) -> SharedResults:
    judgement = (task_part(manifest.charter.study, "judge") or judge)(manifest, results, gain)
    opening = judgement.opening()
    return SharedResults(
        charter=manifest.charter.digest(),
        site=site,
        tone=opening.tone,
        headline=opening.headline,
        reasons=[concern.brief for concern in judgement.gravest_first],
        is_unproven=any(each.severity == Severity.UNPROVEN for each in judgement.concerns),
        has_labels=results.has_labels,
        patients={split: shown_count(count) for split, count in results.patients.items()},
        figures=list(_figures(manifest.charter.study, results, gain)),
    )


def _figures(study: Study, results: SiteResults, gain: Gain | None) -> Iterator[Figure]:
    sets = results.at(study.confidence)
    if results.decision:
        yield from decision_figures(shown_decision(results.decision))
    for figure in (*results.figures, *(gain.gains if gain else ())):
        if figure.estimate and (shown := _SHOWN.get(figure.measure)):
            yield figure.model_copy(update={"estimate": shown(figure.estimate)})
    if not (sets and results.performance):
        return
    for figure in class_figures(study, shown_performance(results.performance), sets):
        estimate = figure.estimate if figure.measure == "auc" else shown_rate(figure.estimate)
        yield figure.model_copy(update={"estimate": estimate})
    if gain and gain.trained_alone:
        if gain.decision:
            yield Figure(measure="gain", estimate=_gain(gain.decision))
        for index in task_of(study).reported_classes(len(study.classes)):
            each = gain.classes[index]
            yield Figure(measure="gain", of=each.name, estimate=_gain(each))


def _shown_mean(mean: Estimate) -> Estimate | None:
    if not (patients := shown_count(mean.patients)):
        return None
    return through(mean, lambda v: float(f"{v:.3g}")).model_copy(update={"patients": patients})


_SHOWN = {
    **dict.fromkeys(("dice", "dice_gain", "mae", "mae_gain"), _shown_mean),
    **dict.fromkeys(("coverage", "referral", "false_outlines"), shown_rate),
}
"""The figures of segmentation and regression that may be passed on."""


def _gain(gain: ClassGain) -> Estimate | None:
    difference = gain.personalised_less_alone
    if difference is None or gain.patients < MIN_PATIENTS:
        return None
    rounded = through(difference, lambda value: round(value, DIGITS))
    return rounded.model_copy(update={"patients": shown_count(difference.patients)})
