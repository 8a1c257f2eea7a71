"""Plots in the reports' style, as SVG whose text the browser draws."""

import base64
import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fedward_core.report.formatting import one_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from fedward_core.study.release import Estimate, Performance

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
GREY = "#8a939b"

PANEL_WIDTH = 4.6
"""Inches. Two such plots fit side by side on a desktop, and one is still legible on a phone."""
_LABEL_WIDTH = 24


@contextmanager
def plot(width: float, height: float) -> Iterator["Figure"]:
    """A figure in the reports' style, sized in inches. Call `svg` on it inside the block."""
    import matplotlib
    from cycler import cycler
    from matplotlib.figure import Figure

    with matplotlib.rc_context(
        {
            "axes.prop_cycle": cycler(color=PALETTE),
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.titlesize": 10,
            "font.size": 9,
            "legend.frameon": False,
            # The browser draws the text, so class names in any script show, and `$` stays `$`.
            "svg.fonttype": "none",
            "text.parse_math": False,
        }
    ):
        yield Figure(figsize=(width, height), layout="constrained")


def label(text: str, lines: int = 2) -> str:
    """Users' text, short enough to leave room for the plot."""
    return textwrap.fill(one_line(text), _LABEL_WIDTH, max_lines=lines, placeholder="…")


def svg_file(figure: "Figure") -> bytes:
    """The figure as an SVG document. Titles and legends may hold any text."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set_text("\n".join(map(one_line, text.get_text().split("\n"))))
    for legend in filter(None, [*figure.legends, *(axes.get_legend() for axes in figure.axes)]):
        for text in legend.get_texts():
            text.set_text(label(text.get_text()))
    content = io.BytesIO()
    with warnings.catch_warnings():
        # Matplotlib's font only measures the text. The reader's own fonts draw it.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure.savefig(content, format="svg", metadata={"Date": None})
    return content.getvalue()


def svg(figure: "Figure") -> str:
    """The figure as the `src` of an `<img>`."""
    return svg_uri(svg_file(figure))


def svg_uri(content: bytes) -> str:
    return data_uri(content, "image/svg+xml")


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


@dataclass(frozen=True)
class ForestRow:
    """One line of a forest plot."""

    name: str
    estimate: "Estimate | None"
    text: str
    """Written beside the bar: the figure, or why there is none."""
    colour: str = PALETTE[0]


def forest(
    rows: Sequence[ForestRow],
    title: str,
    reference: float | None = None,
    limits: tuple[float, float] | None = None,
    *,
    as_shares: bool = False,
) -> bytes:
    """An SVG document of estimates with their intervals, and a dotted line at `reference`."""
    names = [label(row.name) for row in rows]
    row_height = 0.36 if any("\n" in name for name in names) else 0.26
    with plot(PANEL_WIDTH, 0.7 + row_height * len(rows)) as figure:
        axes = figure.subplots()
        for place, row in enumerate(rows):
            if each := row.estimate:
                axes.plot([each.low, each.high], [place, place], color=row.colour, clip_on=False)
                axes.plot(each.value, place, "o", color=row.colour, clip_on=False)
        if reference is not None:
            axes.axvline(reference, linestyle=":", color=GREY)
        axes.set_yticks(range(len(rows)), names)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        if limits:
            axes.set_xlim(limits)
        axes.locator_params(axis="x", nbins=4, steps=[1, 2, 2.5, 5, 10])
        if as_shares:
            axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        beside = axes.secondary_yaxis("right")
        beside.set_ticks(range(len(rows)), [row.text for row in rows])
        for side in (axes, beside):
            side.tick_params(axis="y", length=0, pad=7)
            side.spines[["left", "right"]].set_visible(False)
        figure.suptitle(title, fontsize=10)
        return svg_file(figure)


def unit_square(figure: "Figure", title: str, across: str, up: str) -> "Axes":
    """Axes from 0% to 100%, with a dotted diagonal."""
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    axes.set(xlim=(0, 1), ylim=(0, 1), title=title, xlabel=across, ylabel=up)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:.0%}")
    return axes


def reliability(performance: "Performance") -> bytes:
    """An SVG document of how often answers of each stated probability were right."""
    with plot(PANEL_WIDTH, 3.3) as figure:
        axes = unit_square(figure, "Reliability", "Probability given to the answer", "It was right")
        for each in performance.reliability:
            ends = [each.right.low, each.right.high]
            axes.plot([each.stated] * 2, ends, color=PALETTE[0], clip_on=False)
            axes.plot(each.stated, each.right.value, "o", color=PALETTE[0], clip_on=False)
        return svg_file(figure)
