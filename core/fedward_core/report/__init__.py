"""The look that every report shares: one self-contained HTML page with inline plots."""

import re
from datetime import datetime
from functools import cache

import jinja2
from markupsafe import Markup

from fedward_core.report import formatting
from fedward_core.report.formatting import decimal, interval, percent
from fedward_core.report.plots import GREY, PALETTE, data_uri, plot, svg

__all__ = ["GREY", "PALETTE", "data_uri", "decimal", "interval", "percent", "plot", "render", "svg"]

_FILTERS = (
    formatting.counted,
    formatting.decimal,
    formatting.interval,
    formatting.listed,
    formatting.long_date,
    formatting.percent,
    formatting.rounded,
    formatting.signed,
    formatting.stated_percent,
    formatting.two_places,
)

# An underscore within a word is plain. The last two would begin a bare link.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.I)


def render(package: str, template: str, /, **values: object) -> str:
    """Fill a template that lies in `package`, escaping values as HTML or, in a `.md`, Markdown.

    Pages extend `base.html`, which dates them, and take their macros from `parts.html`.
    """
    environment = _environment(package, template.endswith(".md"))
    return environment.get_template(template).render({"made": datetime.now().astimezone()} | values)


@cache
def _environment(package: str, is_markdown: bool) -> jinja2.Environment:
    loaders = [jinja2.PackageLoader(name, ".") for name in (package, __name__)]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=not is_markdown,
        finalize=_markdown_text if is_markdown else None,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update({each.__name__: each for each in _FILTERS})
    return environment


def _markdown_text(value: object) -> str:
    """One line that renders as itself. The filter `safe` exempts a value."""
    if isinstance(value, Markup):
        return value
    # Spaces at the ends are the template's own, which `one_line` would drop.
    return _MARKDOWN.sub(r"\\\g<0>", formatting.one_line(f".{value}.")[1:-1])
