"""The drift report's figures, each as the `src` of an `<img>`."""

from collections.abc import Sequence

import numpy as np

from fedward_client.drift.batch import ScoredBatch
from fedward_client.drift.history import DriftCheck
from fedward_core.report import GREY, PALETTE, plot, svg
from fedward_core.study.release import Baselines, Scaling
from fedward_strategies.drift.budget import ALPHA, alarm_level
from fedward_strategies.drift.federation import FederationDistance
from fedward_strategies.drift.sample import one_image_a_patient
from fedward_strategies.statistics.baselines import standardised

MAX_POINTS = 400
MAX_LOOKS = 24

_BLUE, _RED, _GREEN, _AMBER = (PALETTE[index] for index in (0, 1, 2, 4))
_VERDICT_COLOURS = {"stable": _GREEN, "watch": _AMBER, "drift": _RED, "too_few": GREY}
_TITLES = {
    "distance": "Distance from training",
    "uncertainty": "Uncertainty (dropout)",
    "entropy": "Indecision (entropy)",
    "credibility": "Credibility",
    "set_size": "Size of the shared set",
}


def distributions(federation: FederationDistance, baselines: Baselines) -> str:
    """On the federation's own percentiles, since the released bins are unequal and open-ended."""
    with plot(10, 2.6) as figure:
        panels = figure.subplots(1, len(_TITLES), sharey=True)
        for axes, (name, title) in zip(panels, _TITLES.items(), strict=True):
            shared = np.array(getattr(baselines, name).shares)
            comparison = federation.measures[name]
            across = np.cumsum([0, *shared])
            axes.plot(across, across, color=GREY, linewidth=2, label="Federation")
            batch = np.cumsum([0, *comparison.shares])
            axes.plot(across, batch, ".-", color=_BLUE, label="This batch", clip_on=False)
            axes.fill_between(across, across, batch, color=_BLUE, alpha=0.15)
            axes.set(title=title, xlabel="Federation's percentile", xlim=(0, 1), ylim=(0, 1))
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_ticks([0, 0.5, 1])
                axis.set_major_formatter("{x:.0%}")
        panels[0].set_ylabel("Patients at or below it")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        return svg(figure)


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
    with plot(7.5, 3.3) as figure:
        axes = figure.subplots()
        for group, (label, colour, marker) in zip(groups, styles, strict=True):
            across, up = directions @ group.T
            axes.scatter(across, up, 20, colour, marker=marker, alpha=0.7, lw=0, label=label)
        axes.set(xticks=[], yticks=[])
        figure.legend(loc="outside right center")
        return svg(figure)


def trend(history: Sequence[DriftCheck]) -> str | None:
    """None until there are two tests to compare."""
    looks = [look for look in history if look.p_value is not None][-MAX_LOOKS:]
    if len(looks) < 2:
        return None
    places = np.arange(len(looks))
    colours = [_VERDICT_COLOURS[look.verdict] for look in looks]
    with plot(9.6, 2.8) as figure:
        effect, evidence = figure.subplots(1, 2, sharex=True)
        effect.bar(places, np.array([look.effect_size for look in looks]), 0.5, color=colours)
        effect.set(title="Size of the change", ylabel="Standard deviations")
        effect.set_ylim(0, max(effect.get_ylim()[1], 1))
        evidence.scatter(places, np.array([look.p_value for look in looks]), c=colours, zorder=3)
        evidence.axhline(ALPHA, linestyle=":", color=_AMBER, label="Watch")
        levels = [alarm_level(look.looks_per_year) for look in looks]
        evidence.stairs(
            levels, np.arange(len(looks) + 1) - 0.5, baseline=None, ls=":", ec=_RED, label="Drift"
        )
        evidence.set(title="Evidence of change (higher is stronger)", ylabel="p", yscale="log")
        evidence.set_ylim(1.5, min(levels) / 20)
        evidence.yaxis.set_major_formatter("{x:g}")
        evidence.minorticks_off()
        evidence.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        dates = [f"{look.time:%d %b %y}" for look in looks]
        for axes in (effect, evidence):
            axes.set_xticks(places, dates, rotation=90 if len(looks) > 5 else 0)
        return svg(figure)
