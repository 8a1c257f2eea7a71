"""A site's report on outlines or a number: its figures, a Bland-Altman plot, and example cases."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fedward_client.data.dataset import Dataset
from fedward_client.drift.examples import THUMBNAIL_SIDE, Thumbnail, thumbnail
from fedward_client.evaluation.gain import GAIN_FILE, Gain
from fedward_client.evaluation.report import write_page
from fedward_client.evaluation.results import SiteResults
from fedward_client.evaluation.sharing import write_shared_results
from fedward_client.home import SiteHome, StudyFolder
from fedward_client.tasks.drawing import TRUE_COLOUR, by_structure, traced
from fedward_client.tasks.judgement import judge
from fedward_client.tasks.results import losses, pixel_sizes
from fedward_core.arrays import Floats, Integers
from fedward_core.report import GREY, PALETTE, plot, svg
from fedward_core.report.plots import PANEL_WIDTH, label
from fedward_core.study.release import Manifest
from fedward_strategies.drift.federation import FederationDistance
from fedward_strategies.nn.network import Network
from fedward_strategies.shared_results import MEASURES, decision_figures, wording_of
from fedward_strategies.statistics.histograms import first_of_each_patient, patient_weights
from fedward_strategies.statistics.metrics import Z95
from fedward_strategies.tasks.network import OutlineNetwork
from fedward_strategies.tasks.numbers import ScoredNumbers
from fedward_strategies.tasks.outlines import ScoredOutlines, label_map
from fedward_strategies.tasks.scored import Scored, estimate_in
from fedward_strategies.tasks.scoring import maps_of

CASES_SHOWN = 3
STRUCTURES_PLOTTED = 4
MAX_POINTS = 1000


def write_report(
    network: Network,
    dataset: Dataset,
    indices: Sequence[int],
    scored: Scored,
    home: SiteHome,
    folder: StudyFolder,
    manifest: Manifest,
    results: SiteResults,
    federation: FederationDistance | None,
) -> Path:
    """`scored` is of the examples at `indices`. A newcomer gives its `federation` distance."""
    gain = Gain.load(path) if (path := folder.path / GAIN_FILE).exists() else None
    if not federation:
        write_shared_results(home, folder, manifest, results, gain)
    best, worst = (
        [_case(network, dataset, indices, scored, row) for row in rows]
        for rows in _extremes(scored)
    )
    return write_page(
        "tasks/report.html",
        home,
        folder,
        manifest,
        results,
        judge(manifest, results, gain, federation),
        federation,
        words=wording_of(network.study),
        gain=gain,
        estimate_in=estimate_in,
        measures=MEASURES,
        decision_figures=decision_figures,
        plots=list(_plots(dataset, indices, scored)),
        cases={"Best": best, "Worst": worst},
        has_outlines=isinstance(network, OutlineNetwork),
    )


def bland_altman(found: Floats, true: Floats, patients: Integers, what: str) -> str:
    """The difference over the mean of the two, with the bias and the 95% limits of agreement."""
    differences, weights = found - true, patient_weights(patients)
    bias = float(np.average(differences, weights=weights))
    spread = Z95 * float(np.sqrt(np.average((differences - bias) ** 2, weights=weights)))
    shown = slice(None, None, len(found) // MAX_POINTS + 1)
    with plot(PANEL_WIDTH, 3.3) as figure:
        axes = figure.subplots()
        axes.scatter(
            ((found + true) / 2)[shown], differences[shown], 16, PALETTE[0], alpha=0.6, lw=0
        )
        lines = {"limit": bias + spread, "bias": bias, " limit": bias - spread}
        for name, level in lines.items():
            axes.axhline(level, color=GREY, linestyle="-" if name == "bias" else "--", linewidth=1)
        beside = axes.secondary_yaxis("right")
        beside.set_ticks(list(lines.values()), [f"{n.strip()} {v:+.3g}" for n, v in lines.items()])
        beside.spines["right"].set_visible(False)
        axes.set(title=f"Agreement: {what}", xlabel="Mean of the two", ylabel="Model minus truth")
        return svg(figure)


def _plots(dataset: Dataset, indices: Sequence[int], scored: Scored) -> Iterator[tuple[str, str]]:
    """Each one's source and caption."""
    agreement = "A Bland-Altman plot. About 95% of differences lie between the dashed limits."
    if isinstance(scored, ScoredNumbers) and len((known := scored.measured).patients) > 2:
        what = label(str(scored.study.target), 1)
        yield bland_altman(known.values, known.truth, known.patients, what), agreement
        yield _against_truth(known), "On the dotted line, the model's value is the true one."
    if not isinstance(scored, ScoredOutlines):
        return
    unit, sides = pixel_sizes([dataset.examples[index] for index in indices])
    for column, name in enumerate(scored.study.classes[:STRUCTURES_PLOTTED]):
        if (rows := scored.present[:, column]).sum() > 2:
            areas = ((a[:, column] * sides**2)[rows] for a in (scored.drawn_area, scored.true_area))
            what = f"area of {label(name, 1)}, in {'mm²' if unit == 'mm' else unit}"
            yield _dice(scored.dice[rows, column], name), "Each image that shows the structure."
            yield bland_altman(next(areas), next(areas), scored.patients[rows], what), agreement


def _dice(values: Floats, name: str) -> str:
    with plot(PANEL_WIDTH, 3.3) as figure:
        axes = figure.subplots()
        axes.hist(values, np.linspace(0, 1, 26).tolist(), color=PALETTE[0], rwidth=0.9)
        axes.set(title=f"Dice: {label(name, 1)}", xlim=(0, 1), xlabel="Dice", ylabel="Images")
        axes.locator_params(axis="y", integer=True)
        return svg(figure)


def _against_truth(scored: ScoredNumbers) -> str:
    shown, cutoff = slice(None, None, len(scored.truth) // MAX_POINTS + 1), scored.study.cutoff
    with plot(PANEL_WIDTH, 3.3) as figure:
        axes = figure.subplots()
        axes.scatter(scored.truth[shown], scored.values[shown], 16, PALETTE[0], alpha=0.6, lw=0)
        axes.axline((scored.scale.centre,) * 2, slope=1, color=GREY, linestyle=":")
        for draw in (axes.axhline, axes.axvline) if cutoff else ():
            draw(cutoff.number if cutoff else 0, color=PALETTE[1], linewidth=0.8)
        axes.set(title=label(str(scored.study.target), 1), xlabel="Truth", ylabel="Model")
        return svg(figure)


def _extremes(scored: Scored) -> tuple[list[int], list[int]]:
    """The rows with the least and the most error, each of another patient."""
    wrong = losses(scored)
    rising = np.argsort(wrong, kind="stable")[: int(np.isfinite(wrong).sum())]

    def first(rows: Integers) -> list[int]:
        return first_of_each_patient(rows, scored.patients)[: min(CASES_SHOWN, len(rising) // 2)]

    return first(rising), first(rising[::-1])


def _case(
    network: Network, dataset: Dataset, indices: Sequence[int], scored: Scored, row: int
) -> Thumbnail:
    if isinstance(scored, ScoredNumbers):
        index = indices[int(np.flatnonzero(scored.of_example == row)[0])]
        caption = f"Model {scored.values[row]:.3g}, truth {scored.truth[row]:.3g}"
    else:
        index, caption = indices[row], f"Dice {1 - losses(scored)[row]:.2f}"
    frame, size = dataset.key_pixels(index), (THUMBNAIL_SIDE,) * 2

    def enlarged(values: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(values).resize(size, Image.Resampling.BILINEAR))

    regions = []
    if isinstance(network, OutlineNetwork):
        if (truth := dataset.outline(index)) is not None:
            parts = (enlarged(inside.astype(np.float32)) > 0.5 for inside, _ in by_structure(truth))
            regions = [(inside, TRUE_COLOUR) for inside in parts]
        maps = np.array([enlarged(each) for each in next(maps_of(network, [frame]))])
        regions += by_structure(label_map(maps))
    return thumbnail(dataset.examples[index], traced(enlarged(frame), regions), caption)
