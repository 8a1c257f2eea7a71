"""The drift report's figures, each as the `src` of an `<img>`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fedward_client.drift.batch import ScoredBatch
from fedward_client.drift.history import DriftCheck
from fedward_core.report import GREY, PALETTE, plot, svg
from fedward_core.report.plots import PANEL_WIDTH
from fedward_core.study.release import Baselines, Scaling
from fedward_strategies.drift.budget import ALPHA, alarm_level
from fedward_strategies.drift.federation import FederationDistance
from fedward_strategies.drift.sample import one_image_a_patient
from fedward_strategies.statistics.baselines import standardised

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_POINTS = 400
MAX_CHECKS = 24

_BLUE, _RED, _GREEN, _AMBER = (PALETTE[index] for index in (0, 1, 2, 4))
_VERDICT_COLOURS = {"stable": _GREEN, "watch": _AMBER, "drift": _RED, "too_few": GREY}
_TITLES = {
    "distance": "Distance from training",
    "uncertainty": "Uncertainty (dropout)",
    "entropy": "Indecision (entropy)",
    "credibility": "Credibility",
    "set_size": "Size of the shared set",
}


def distributions(federation: FederationDistance, baselines: Baselines) -> dict[str, str]:
    """By title, on the federation's own percentiles, since the released bins are unequal."""
    plots = {}
    for name, title in _TITLES.items():
        if name not in federation.measures:
            continue
        across = np.cumsum([0, *getattr(baselines, name).shares])
        batch = np.cumsum([0, *federation.measures[name].shares])
        with plot(2.1, 2.1) as figure:
            axes = figure.subplots()
            axes.plot(across, across, color=GREY, linewidth=2)
            axes.plot(across, batch, ".-", color=_BLUE, clip_on=False)
            axes.fill_between(across, across, batch, color=_BLUE, alpha=0.15)
            axes.set(title=title, xlabel="Federation's percentile", xlim=(0, 1), ylim=(0, 1))
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_ticks([0, 0.5, 1], ["0%", "50%", "100%"])
            # A fixed layout, which takes half as long to draw.
            figure.set_layout_engine(None)
            figure.subplots_adjust(left=0.22, right=0.9, bottom=0.22, top=0.86)
            plots[title] = svg(figure)
    return plots


def embedding(reference: ScoredBatch, new: ScoredBatch, scaling: Scaling) -> str:
    """The two leading principal components, found without knowing who is new."""
    random = np.random.default_rng(0)
    groups = []
    for scans in (reference, new):
        rows = random.permutation(one_image_a_patient(scans.patients, random))[:MAX_POINTS]
        groups.append(standardised(scans.outputs.embeddings[rows], scaling))
    together = np.concatenate(groups)
    directions = np.linalg.svd(together - together.mean(axis=0), full_matrices=False)[2][:2]
    styles = (("Calibration patients", GREY, "o"), ("New patients", _BLUE, "^"))
    with plot(PANEL_WIDTH, 3.2) as figure:
        axes = figure.subplots()
        for group, (label, colour, marker) in zip(groups, styles, strict=True):
            across, up = directions @ group.T
            axes.scatter(across, up, 20, colour, marker=marker, alpha=0.7, lw=0, label=label)
        axes.set(xticks=[], yticks=[])
        figure.legend(loc="outside lower center", ncols=2)
        return svg(figure)


def trend(history: Sequence[DriftCheck]) -> dict[str, str]:
    """By title. Empty until there are two tests to compare."""
    checks = [check for check in history if check.p_value is not None][-MAX_CHECKS:]
    if len(checks) < 2:
        return {}
    places, plots = np.arange(len(checks)), {}
    colours = [_VERDICT_COLOURS[check.verdict] for check in checks]

    def sizes(axes: "Axes") -> None:
        axes.bar(places, np.array([check.effect_size for check in checks]), 0.5, color=colours)
        axes.set(ylabel="Standard deviations", ylim=(0, max(axes.get_ylim()[1], 1)))

    def p_values(axes: "Axes") -> None:
        axes.scatter(places, np.array([check.p_value for check in checks]), c=colours, zorder=3)
        axes.axhline(ALPHA, linestyle=":", color=_AMBER, label="Watch")
        levels = [alarm_level(check.looks_per_year) for check in checks]
        edges = np.arange(len(checks) + 1) - 0.5
        axes.stairs(levels, edges, baseline=None, ls=":", ec=_RED, label="Drift")
        axes.set(ylabel="p", yscale="log", ylim=(1.5, min(levels) / 20))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))

    panels = {"Size of the change": sizes, "Evidence of change (higher is stronger)": p_values}
    dates = [f"{check.time:%d %b %y}" for check in checks]
    for title, draw in panels.items():
        with plot(PANEL_WIDTH, 2.8) as figure:
            axes = figure.add_subplot(title=title)
            draw(axes)
            axes.set_xticks(places, dates, rotation=90 if len(checks) > 4 else 0)
            plots[title] = svg(figure)
    return plots
