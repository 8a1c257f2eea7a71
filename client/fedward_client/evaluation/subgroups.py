"""The groups that a site's results are broken down by: its scanners, and its sheet's columns."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedward_client.data.dataset import Example
from fedward_core.arrays import Flags

MAX_COLUMNS = 20
MAX_GROUPS = 8
RANGES = 3
"""That a column of many numbers, such as age, is cut into."""
BLANK = "(blank)"
REST = "(all others)"
_LONGEST_NAME = 80


@dataclass(frozen=True)
class Breakdown:
    """The groups into which one column divides a site's test examples."""

    column: str
    groups: dict[str, Flags]
    """Each group's rows. Empty if the column is no grouping."""
    left_out: str = ""
    """Why not."""


def breakdowns(examples: Sequence[Example]) -> Iterator[Breakdown]:
    """A column with one value throughout says nothing, and is passed over."""
    titles = dict.fromkeys(title for example in examples for title in example.columns)
    columns = [("device", [example.device for example in examples])]
    columns += [(title, [e.columns.get(title, "") for e in examples]) for title in titles]
    patients = [example.patient for example in examples]
    shown = 0
    for title, cells in columns:
        values = [cell.strip()[:_LONGEST_NAME] for cell in cells]
        if len(set(values)) < 2:
            continue
        names = _ranges(values) or _categories(values, patients)
        if names is None:
            yield Breakdown(title, {}, "most patients have a value of their own")
        elif shown == MAX_COLUMNS:
            yield Breakdown(title, {}, f"only {MAX_COLUMNS} columns are shown")
        else:
            shown += 1
            by_row, in_order = names
            yield Breakdown(title, {name: np.array(by_row) == name for name in in_order})


_Named = tuple[list[str], list[str]]
"""Each row's group, and the groups in the order to show them."""


def _ranges(values: Sequence[str]) -> _Named | None:
    """None unless the values are numbers, and too many to be groups themselves."""
    try:
        numbers = {value: float(value.replace(",", ".")) for value in values if value}
    except ValueError:
        return None
    # Long numbers are accessions and dates. The limit also turns away NaN.
    if len(numbers) <= MAX_GROUPS or not all(abs(each) < 1e5 for each in numbers.values()):
        return None
    present = [numbers[value] for value in values if value]
    shares = np.arange(1, RANGES) / RANGES
    cuts = np.unique(np.quantile(present, shares, method="inverted_cdf")).tolist()
    ranges = [
        f"up to {high:g}"
        if low == -math.inf
        else f"over {low:g}" + f", up to {high:g}" * (high < math.inf)
        for low, high in zip([-math.inf, *cuts], [*cuts, math.inf], strict=True)
    ]
    by_row = [ranges[np.searchsorted(cuts, numbers[v])] if v else BLANK for v in values]
    return by_row, [name for name in (*ranges, BLANK) if name in by_row]


def _categories(values: Sequence[str], patients: Sequence[str]) -> _Named | None:
    """None for names, notes and ids, which the report must not spell out."""
    sizes = Counter(value or BLANK for value, _ in set(zip(values, patients, strict=True)))
    filled = [size for value, size in sizes.items() if value != BLANK]
    if 2 * filled.count(1) > sum(filled):
        return None
    largest_first = sorted(sizes, key=lambda value: (-sizes[value], value))
    named = largest_first if len(sizes) <= MAX_GROUPS else largest_first[: MAX_GROUPS - 1]
    by_row = [name if (name := value or BLANK) in named else REST for value in values]
    return by_row, named + [REST] * (REST in by_row)
