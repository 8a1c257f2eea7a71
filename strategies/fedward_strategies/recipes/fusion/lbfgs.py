"""L-BFGS for convex problems side by side, with one evaluation a step and the same bits anywhere.

Arrays are (problems, width), or (problems, 1) for one number each.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedward_core.arrays import Flags, Floats

MEMORY = 30
TOLERANCE = 0.03
"""On the gradient's length. The penalty bends by one, so the optimum is no further than that."""


@dataclass(frozen=True)
class LbfgsState:
    """L-BFGS so far: its best point, its next trial and the curvature that it remembers."""

    trial: Floats
    """Where to evaluate next. It holds float32 values, as a request and a model do."""
    best: Floats
    loss: Floats
    gradient: Floats
    """Both at `best`."""
    reach: Floats
    """The share of a full step that `trial` takes."""
    moves: Floats
    bends: Floats
    """(remembered, problems, width) Earlier steps, and how the gradient changed over them."""

    @classmethod
    def start(cls, problems: int, width: int) -> Self:
        origin, ones = np.zeros((problems, width)), np.ones((problems, 1))
        nothing = np.zeros((0, problems, width))
        return cls(origin, origin, np.inf * ones, origin, ones, nothing, nothing)

    @property
    def has_converged(self) -> bool:
        return bool(np.isfinite(self.loss).all() and self._settled().all())

    def told(self, loss: Floats, gradient: Floats, same_objective: bool) -> Self:
        """Given the values at `trial`. Those of another objective cannot be compared with ours."""
        search, is_better = self, np.full(loss.shape, True)
        if same_objective:
            # On a convex problem even a step that fails shows the curvature, so none is wasted.
            moves = np.concatenate([self.moves, [self.trial - self.best]])[-MEMORY:]
            bends = np.concatenate([self.bends, [gradient - self.gradient]])[-MEMORY:]
            search, is_better = replace(self, moves=moves, bends=bends), loss < self.loss
        return replace(
            search,
            best=np.where(is_better, self.trial, self.best),
            loss=np.where(is_better, loss, self.loss),
            gradient=np.where(is_better, gradient, self.gradient),
            reach=np.where(is_better, 1.0, self.reach / 2),
        )._aimed()

    def untold(self) -> Self:
        """The values at `trial` are lost, and the same ones must not be summed twice."""
        return replace(self, reach=self.reach / 2)._aimed()

    def _settled(self) -> Flags:
        return dot(self.gradient, self.gradient) <= TOLERANCE * TOLERANCE

    def _aimed(self) -> Self:
        """By the two-loop recursion (Nocedal, 1980)."""
        direction, shares = self.gradient, []
        pairs = [(m, b, dot(m, b)) for m, b in zip(self.moves, self.bends, strict=True)]
        for move, bend, curvature in reversed(pairs):
            shares.append(_ratio(dot(move, direction), curvature))
            direction = direction - shares[-1] * bend
        size = 1 / np.maximum(np.sqrt(dot(self.gradient, self.gradient)), 1)
        for _, bend, curvature in pairs[-1:]:
            size = np.where(curvature > 0, _ratio(curvature, dot(bend, bend)), size)
        direction = size * direction
        for (move, bend, curvature), share in zip(pairs, reversed(shares), strict=True):
            direction = direction + (share - _ratio(dot(bend, direction), curvature)) * move
        trial = np.where(self._settled(), self.best, self.best - self.reach * direction)
        return replace(self, trial=trial.astype(np.float32).astype(np.float64))


def dot(left: Floats, right: Floats) -> Floats:
    """A running sum has one order, where BLAS and `sum` choose theirs by the processor."""
    products: Floats = np.cumsum(left * right, axis=1)[:, -1:].copy()
    return products


def _ratio(above: Floats, below: Floats) -> Floats:
    """Zero for a problem that did not move."""
    ratios: Floats = np.divide(above, below, out=np.zeros_like(above), where=below > 0)
    return ratios
