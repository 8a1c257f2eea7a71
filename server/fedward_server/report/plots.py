"""The study report's figures, each as an SVG document that a paper can use too."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedward_core.report import GREY, PALETTE, plot
from fedward_core.report.plots import PANEL_WIDTH, ForestRow, forest, label, svg_file
from fedward_server.report.account import FEDERATION, Account
from fedward_server.studies.store import StudyStatus
from fedward_strategies.shared_results import measures_of

CLASSES_PLOTTED = 4
_COLOURS = {"good": PALETTE[0], "warn": PALETTE[0], "bad": PALETTE[1]}


def forests(account: Account) -> Iterator[tuple[str, str, bytes]]:
    """Each one's file stem, title and SVG: the main figures by site, or else by class."""
    study = account.study
    references = {"auc": 0.5, "gain": 0.0}
    if words := account.wording:
        references = {words.main: words.reference, f"{words.main}_gain": 0.0} | references
    if "" in account.subjects("sensitivity"):
        references |= {"sensitivity": study.promised_sensitivity, "cleared": 0.0}
    else:
        references |= {"coverage": study.confidence, "referral": 0.0}
    for measure, reference in references.items():
        kind, subjects = measures_of(account.study)[measure], account.headline_subjects(measure)
        if not account.shared or len(subjects) > CLASSES_PLOTTED:
            # The federation alone, class by class.
            classes = [of for of in account.subjects(measure) if of]
            panels = {"": {of: (FEDERATION, of) for of in classes}}
        else:
            sites = [
                site for site in account.figures if "gain" not in measure or site != FEDERATION
            ]
            panels = {of: {site: (site, of) for site in sites} for of in subjects}
        for number, (of, places) in enumerate(panels.items(), 1):
            rows = [_row(account, name, measure, *place) for name, place in places.items()]
            if any(row.estimate for row in rows):
                title = f"{kind.title}: {label(of, 1)}" if of else kind.title
                limits = None if kind.form != "share" else (0, 1)
                figure = forest(rows, title, reference, limits, as_shares=kind.form == "share")
                yield f"{measure}-{number}" if len(panels) > 1 else measure, title, figure


def _row(account: Account, name: str, measure: str, site: str, of: str) -> ForestRow:
    estimate = account.estimate(site, measure, of)
    colour = _COLOURS[account.shared[site].tone] if site in account.shared else "#1c2630"
    return ForestRow(name, estimate, measures_of(account.study)[measure].text(estimate), colour)


def learning_curve(status: StudyStatus) -> bytes | None:
    if not any(loss is not None for loss in status.training_losses):
        return None
    with plot(PANEL_WIDTH, 2.8) as figure:
        axes = figure.subplots()
        # None becomes NaN, which leaves a gap.
        training = np.array(status.training_losses, float)
        axes.plot(range(1, len(training) + 1), training, ".-", label="Training")
        if status.validation_losses:
            axes.plot(np.array(status.validation_losses, float), ".-", label="Validation")
        axes.set(xlabel="Round", ylabel="Loss")
        axes.locator_params(axis="x", integer=True)
        axes.legend()
        return svg_file(figure)


def flow(everyone: str, branches: Sequence[str]) -> bytes:
    """The flow of patients: one box, and under it a box for each split."""
    box = {"boxstyle": "round,pad=0.45", "facecolor": "white", "edgecolor": GREY}
    with plot(PANEL_WIDTH, 1.9) as figure:
        axes = figure.subplots()
        axes.set_axis_off()
        top = axes.text(0.5, 0.95, everyone, ha="center", va="top", bbox=box)
        for number, text in enumerate(branches):
            arrow = {"arrowstyle": "<-", "color": GREY, "patchB": top.get_bbox_patch()}
            place = ((number + 0.5) / len(branches), 0.2)
            axes.annotate(
                text,
                (0.5, 0.8),
                place,
                arrowprops=arrow,
                bbox=box,
                ha="center",
                va="center",
                size=8,
            )
        return svg_file(figure)
