"""The look that every report shares: one self-contained HTML page with inline plots."""

import base64
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import jinja2
from markupsafe import Markup

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fedward_core.study.release import Estimate

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
GREY = "#8a939b"

# An underscore within a word is plain. The last two would begin a bare link.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.I)


def render(package: str, template: str, /, **values: object) -> str:
    """Fill a template that lies in `package`, escaping values as HTML or, in a `.md`, Markdown.

    Pages extend `base.html`.
    """
    is_markdown = template.endswith(".md")
    loaders = [jinja2.PackageLoader(name, ".") for name in (package, __name__)]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=not is_markdown,
        finalize=_markdown_text if is_markdown else None,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, interval=interval, decimal=decimal)
    return environment.get_template(template).render(**values)


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.0%}"


def interval(estimate: "Estimate | None") -> str:
    if estimate is None:
        return "no patients"
    return f"{estimate.value:.0%} ({100 * estimate.low:.0f} to {100 * estimate.high:.0f})"


def decimal(estimate: "Estimate | None") -> str:
    if estimate is None:
        return "no patients"
    return f"{estimate.value:.2f} ({estimate.low:.2f} to {estimate.high:.2f})"


def _markdown_text(value: object) -> str:
    """One line that renders as itself. The filter `safe` exempts a value."""
    if isinstance(value, Markup):
        return value
    line = "".join(each if each.isprintable() else " " for each in str(value))
    return _MARKDOWN.sub(r"\\\g<0>", line)


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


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


def svg(figure: "Figure") -> str:
    """The figure as the `src` of an `<img>`."""
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    return data_uri(content.getvalue(), "image/svg+xml")
