"""Numbers, dates and users' text, as every report writes them."""

import math
import re
from collections.abc import Iterable
from datetime import date
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedward_core.study.release import Estimate

_ROUNDING_ERROR = 1e-9
# Control characters, lone surrogates, non-characters, and overrides of the writing direction.
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff\u202a-\u202e\u2066-\u2069]")


def percent(share: float | None) -> str:
    """In whole percents, but never 0% or 100% unless it is: 99.7% means that someone was missed."""
    return "n/a" if share is None else f"{_points(share)}%"


def stated_percent(share: float) -> str:
    """A target as it was set, so that 97.5% does not become 98%."""
    return f"{100 * share:g}%"


def two_places(value: float | None) -> str:
    """With two decimals, but never 1.00 for less than one."""
    if value is None:
        return "n/a"
    if not 0.995 <= value < 1 - _ROUNDING_ERROR:
        return f"{value:.2f}"
    return f"{value:.3f}" if value < 0.9995 else ">0.999"


def interval(estimate: "Estimate | None") -> str:
    """A share with its interval, as in `97% (90 to 99)`."""
    if estimate is None:
        return "no patients"
    return f"{percent(estimate.value)} ({_points(estimate.low)} to {_points(estimate.high)})"


def decimal(estimate: "Estimate | None") -> str:
    """A figure with its interval, as in `0.91 (0.85 to 0.95)`."""
    if estimate is None:
        return "no patients"
    return "{} ({} to {})".format(*map(two_places, (estimate.value, estimate.low, estimate.high)))


def amount(estimate: "Estimate") -> str:
    """A figure in any unit with its interval, to three digits, as in `5.21 (4.30 to 6.12)`."""
    ends = estimate.value, estimate.low, estimate.high
    places = max(2 - math.floor(math.log10(max(map(abs, ends)) or 1)), 0)
    return "{} ({} to {})".format(*(f"{each:z,.{places}f}" for each in ends))


def signed(estimate: "Estimate") -> str:
    """A difference with its interval, as in `+0.04 (-0.01 to +0.09)`."""
    return f"{estimate.value:+z.2f} ({estimate.low:+z.2f} to {estimate.high:+z.2f})"


def rounded(figure: str) -> str:
    """For a figure that was stored with two digits, where 100% may stand for 99.7%."""
    return f"about {figure}" if figure.startswith(("0%", "100%", "1.00")) else figure


def counted(number: float, noun: str, plural: str | None = None) -> str:
    """As in `1 patient` and `1,200 patients`."""
    return f"{number:,.0f} {noun if round(number) == 1 else plural or f'{noun}s'}"


def listed(names: Iterable[str], conjunction: str = "and", most: int = 6) -> str:
    """As in `a, b and c`. Past `most` names, the rest are counted."""
    words = list(names)
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} others"]
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def long_date(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def one_line(text: str) -> str:
    """Users' text in any script, without the characters that would break a plot or a table."""
    return _NOT_TEXT.sub("\ufffd", " ".join(text.split()))


def _points(share: float) -> str:
    whole = f"{100 * share:z.0f}"
    if whole not in ("0", "100") or min(abs(share), abs(1 - share)) < _ROUNDING_ERROR:
        return whole
    tenths = f"{100 * share:z.1f}"
    return {"0.0": "<0.1", "100.0": ">99.9"}.get(tenths, tenths)
