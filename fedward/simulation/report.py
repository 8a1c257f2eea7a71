"""`report.html`: a simulation's outcome for the coordinator to forward."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fedward.simulation.summary import Summary
from fedward_client.evaluation.results import SiteResults
from fedward_client.inference.decision_rule import consequence
from fedward_core.files import write_atomic
from fedward_core.protocol.identity import fingerprint
from fedward_core.report import GREY, plot, render, svg
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_server.protocol.study_run import Outcome
from fedward_strategies.driver import StudyState
from fedward_strategies.statistics.conformal import patients_needed
from fedward_strategies.statistics.task import task_of

PANELS_IN_A_ROW = 4


def write_report(
    path: Path,
    outcome: Outcome,
    results: Mapping[str, SiteResults],
    summary: Summary,
    appendices: Mapping[str, Sequence[str]],
) -> None:
    study, everyone = outcome.charter.study, results
    results = {name: each for name, each in everyone.items() if each.has_labels}
    page = render(
        __package__,
        "report.html",
        study=study,
        task=task_of(study),
        charter=outcome.charter,
        state=outcome.state,
        sums=outcome.sums,
        everyone=everyone,
        results=results,
        unlabelled=sum(each.unlabelled.examples for each in everyone.values()),
        summary=summary,
        appendices=appendices,
        gains=render(
            "fedward_client",
            "evaluation/gains.html",
            study=study,
            task=task_of(study),
            gains={name: summary.sites[name].gain for name in results},
        ),
        tested=[sets for each in results.values() if (sets := each.at(study.confidence))],
        Split=Split,
        fingerprint=fingerprint,
        needed=patients_needed(study.confidence),
        consequence=consequence,
        learning_curve=_learning_curve(outcome.state),
        roc_curves=_roc_curves(study, results),
        set_intervals=_set_intervals(study, results),
    )
    write_atomic(path, page)


def _learning_curve(state: StudyState) -> str:
    with plot(10, 2.8) as figure:
        axes = figure.subplots()
        rounds = range(1, len(state.training_losses) + 1)
        # None becomes NaN, which leaves a gap.
        training, validation = (
            np.array(losses, float) for losses in (state.training_losses, state.validation_losses)
        )
        axes.plot(rounds, training, ".-", label="Training, during the round")
        if state.validation_losses:
            axes.plot(validation, ".-", label="Validation, after the round")
        axes.set(xlabel="Round", ylabel="Loss")
        axes.locator_params(axis="x", integer=True)
        axes.legend()
        return svg(figure)


def _roc_curves(study: Study, results: Mapping[str, SiteResults]) -> str:
    shown = task_of(study).reported_classes(len(study.classes))
    columns = min(len(shown), PANELS_IN_A_ROW)
    rows = math.ceil(len(shown) / columns)
    side = min(4.0, 10 / columns)
    with plot(side * columns, side * rows) as figure:
        for panel, index in enumerate(shown):
            axes = figure.add_subplot(rows, columns, panel + 1)
            axes.plot([0, 1], [0, 1], ":", color=GREY)
            for colour, (site, result) in enumerate(results.items()):
                if auc := result.classes[index].auc:
                    points = zip(*result.classes[index].roc, strict=True)
                    axes.plot(*points, color=f"C{colour}", label=f"{site} {auc.value:.2f}")
            axes.set(title=study.classes[index], xlabel="1 - specificity", ylabel="Sensitivity")
            if axes.get_legend_handles_labels()[0]:
                axes.legend(loc="lower right", fontsize=8)
        return svg(figure)


def _set_intervals(study: Study, results: Mapping[str, SiteResults]) -> str:
    with plot(10, 1 + 0.35 * len(results)) as figure:
        coverage, size, referral = figure.subplots(1, 3, sharey=True)
        for row, result in enumerate(results.values()):
            if sets := result.at(study.confidence):
                figures = (sets.coverage, sets.set_size, sets.referral)
                for axes, each in zip((coverage, size, referral), figures, strict=True):
                    axes.plot([each.low, each.high], [row, row], color=f"C{row}", clip_on=False)
                    axes.plot(each.value, row, "o", color=f"C{row}", clip_on=False)
        coverage.axvline(study.confidence, linestyle=":", color=GREY)
        coverage.set_yticks(range(len(results)), list(results))
        coverage.set(title="Coverage (dotted: target)", ylim=(len(results) - 0.5, -0.5))
        coverage.set_xlim(right=1)
        size.set(title="Mean set size", xlim=(0, task_of(study).max_set_size(len(study.classes))))
        referral.set(title="Referred", xlim=(0, 1))
        for axes in (coverage, referral):
            axes.xaxis.set_major_formatter("{x:.0%}")
            axes.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
        return svg(figure)
