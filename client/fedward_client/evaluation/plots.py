"""The pictures of a site's report on a diagnosing model, each as the `src` of an `<img>`."""

import math
from collections.abc import Sequence

from fedward_client.evaluation.results import ClassResult, SiteResults
from fedward_core.report import GREY, PALETTE, interval, plot, svg
from fedward_core.report.hundred import Group, out_of_a_hundred
from fedward_core.report.plots import PANEL_WIDTH, ForestRow, forest, svg_uri, unit_square
from fedward_core.study.config import Study
from fedward_core.study.release import SetResult
from fedward_strategies.shared_results import MEASURES, decision_figures

_BLUE, _RED, _GREEN, _AMBER = (PALETTE[index] for index in (0, 1, 2, 4))
_LINE_STYLES = ("-", "--", ":")
_MAX_IN_A_LEGEND = len(PALETTE) * len(_LINE_STYLES)


def hundred_patients(results: SiteResults, sets: SetResult) -> list[tuple[Group, int]]:
    """Filled dots have the condition. Without a clinical question, filled ones were answered."""
    if results.decision and results.decision.shares:
        (cleared, unsure, alarmed), (missed, held, found) = results.decision.shares
        groups = [
            Group("with the condition, missed", missed, _RED),
            Group("with it, left undecided", held, _AMBER),
            Group("with it, called positive", found, _BLUE),
            Group("without it, called positive", alarmed, _BLUE, is_filled=False),
            Group("without it, left undecided", unsure, _AMBER, is_filled=False),
            Group("without it, rightly ruled out", cleared, _GREEN, is_filled=False),
        ]
    else:
        answered = 1 - (referred := sets.referral.value)
        groups = [Group("answered", answered, _BLUE)]
        if errors := results.unreferred_errors:
            groups = [
                Group("answered wrongly", answered * errors.value, _RED),
                Group("answered rightly", answered * (1 - errors.value), _BLUE),
            ]
        groups += [
            Group("referred to a clinician", referred, GREY, is_filled=False),
        ]
    return out_of_a_hundred(groups)


def main_forest(study: Study, results: SiteResults) -> str:
    """The clinical question's figures, or else each outcome's coverage."""
    if results.decision:
        title, target = (
            "The clinical question (dotted: promised sensitivity)",
            study.promised_sensitivity,
        )
        shown = {
            MEASURES[each.measure].title: each.estimate
            for each in decision_figures(results.decision)
            if MEASURES[each.measure].form == "share"
        }
    else:
        title, target = "Coverage of each true answer (dotted: target)", study.confidence
        shown = {each.name: each.coverage for each in results.outcomes}
    rows = [ForestRow(name, each, interval(each)) for name, each in shown.items()]
    return svg_uri(forest(rows, title, target, (0, 1), as_shares=True))


def roc_curves(classes: Sequence[ClassResult]) -> str:
    classes = [each for each in classes if each.auc]
    has_legend = 0 < len(classes) <= _MAX_IN_A_LEGEND
    with plot(PANEL_WIDTH, 3.3 + has_legend * 0.22 * math.ceil(len(classes) / 2)) as figure:
        axes = unit_square(figure, "Each class against the rest", "1 - specificity", "Sensitivity")
        lines = [
            axes.plot(
                *zip(*each.roc, strict=True),
                _LINE_STYLES[number // len(PALETTE) % len(_LINE_STYLES)],
                clip_on=False,
            )[0]
            for number, each in enumerate(classes)
        ]
        if has_legend:
            figure.legend(lines, [c.name for c in classes], loc="outside lower center", ncols=2)
        return svg(figure)
