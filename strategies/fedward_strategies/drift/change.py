"""Have a site's patients changed since calibration? A permutation test on four statistics."""

from collections.abc import Iterator

import numpy as np

from fedward_core.arrays import Floats
from fedward_core.records import Record
from fedward_strategies.drift.sample import Sample, Views, views_of
from fedward_strategies.drift.whitening import Embeddings

PERMUTATIONS = 999
_AT_ONCE = 250
_TIE = 1e-4
"""Statistics this close, relatively, differ by rounding alone."""


class Statistic(Record):
    """One statistic of the test for change, with its p-value."""

    p_value: float
    effect_size: float
    """The gap between the groups' means in standard deviations, less what chance would give."""


class Change(Record):
    """The result of the permutation test between reference and new patients."""

    p_value: float
    """Of the four together. Exact if the reference and the new patients are exchangeable."""
    appearance: Statistic
    unusualness: Statistic
    predictions: Statistic
    quality: Statistic

    @property
    def effect_size(self) -> float:
        return max(each.effect_size for _, each in self if isinstance(each, Statistic))


def change_between(
    reference: Sample, new: Sample, random: np.random.Generator, permutations: int = PERMUTATIONS
) -> Change:
    """Each sample needs at least one patient."""
    views = views_of(reference, new)
    blocks = _groupings(len(reference), len(new), permutations, random)
    gaps = np.concatenate([squared_norms(block, views) for block in blocks])
    p_values, together = ranked(gaps)
    statistics = {
        name: Statistic(p_value=p_value, effect_size=_effect_size(view, len(reference), gap))
        for name, view, p_value, gap in zip(Views._fields, views, p_values, gaps.T, strict=True)
    }
    return Change(p_value=together, **statistics)


def squared_norms(weights: Embeddings, views: tuple[Embeddings, ...]) -> Floats:
    """(draws, views) Of each view's weighted sum, for weights of shape (draws, patients)."""
    return np.stack([np.square(weights @ view).sum(axis=1, dtype=float) for view in views], axis=1)


def ranked(statistics: Floats) -> tuple[Floats, float]:
    """Each column's p-value, and that of the least of them. Row 0 is the one observed."""
    draws = len(statistics)
    p_values = np.stack(
        [draws - np.searchsorted(np.sort(each), each * (1 - _TIE)) for each in statistics.T], axis=1
    ) / float(draws)
    least = p_values.min(axis=1)
    return p_values[0], float(np.mean(least <= least[0]))


def _groupings(
    reference: int, new: int, permutations: int, random: np.random.Generator
) -> Iterator[Embeddings]:
    """Weights that give the difference of two groups' means: as observed, then permuted."""
    observed = np.repeat([-1 / reference, 1 / new], [reference, new]).astype(np.float32)
    yield observed[None]
    # In blocks, so that memory does not grow with the permutations.
    for done in range(0, permutations, _AT_ONCE):
        yield random.permuted(np.tile(observed, (min(_AT_ONCE, permutations - done), 1)), axis=1)


def _effect_size(view: Embeddings, reference: int, squared_gaps: Floats) -> float:
    groups = np.split(view, [reference])
    within = sum(len(group) * float(group.var(axis=0).sum()) for group in groups) / len(view)
    beyond_chance = max(squared_gaps[0] - squared_gaps[1:].mean(), 0)
    return float(np.sqrt(beyond_chance / within)) if within > 1e-9 else 0.0
