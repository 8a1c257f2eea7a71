"""Noisy gradient descent on a linear model, and a site's scores for its own training patients.

Coefficients are (problems, width + 1), with the bias last. Inputs have a length of about one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedward_core.arrays import Floats, Integers, in_chunks
from fedward_strategies.statistics.histograms import patient_weights

MOMENTUM = 0.8
BIAS_INPUT = 0.3
"""The bias's gradient is sent as that of a constant input of this size."""
OFFSET_KEPT = 0.1
"""The most squared length that the mean of a site's inputs keeps in its gradient."""


@dataclass(frozen=True)
class Descent:
    """Nesterov's descent so far. Each step is plain IEEE arithmetic, so every machine agrees."""

    coefficients: Floats
    velocity: Floats
    penalty: float
    rate: float = 0.0
    bias_rate: float = 0.0
    patients: int = 0
    curvature: float = 0.0
    """At least the largest eigenvalue of the inputs' scatter over the whole federation."""
    points: tuple[Floats, ...] = field(default=(), repr=False)
    """Where each gradient so far was taken."""

    @classmethod
    def start(cls, problems: int, width: int, penalty: float) -> Self:
        return cls(np.zeros((problems, width + 1)), np.zeros((problems, width + 1)), penalty)

    @property
    def point(self) -> Floats:
        """Where the next gradient is taken."""
        return self.coefficients + MOMENTUM * self.velocity

    def moved(self, gradient: Floats) -> Self:
        step = self.rate * (gradient + self.penalty * self.point)
        step[..., -1] = self.bias_rate / BIAS_INPUT * gradient[..., -1]
        velocity = MOMENTUM * self.velocity - step
        return replace(self, coefficients=self.coefficients + velocity, velocity=velocity)


class LocalProblem:
    """A site's part of a linear model's loss, in which each patient weighs one.

    `residuals` turns (n, ..., problems) logits into the loss's derivative by them.
    """

    def __init__(
        self,
        inputs: NDArray[np.float32],
        patients: Integers,
        residuals: Callable[[Floats], Floats],
        clip: float,
        centres: bool,
        shares: Floats | float = 1.0,
    ) -> None:
        """If it `centres`, the gradient leaves out most of the site's mean input.

        That mean is the site's scanner and the error of the noisy centre, and would otherwise use
        up the clip. It depends on every patient here, so it has no place under `epsilon`.
        `shares`, each at most one, make some rows weigh less.
        """
        self._inputs, self._patients, self._residuals = inputs, patients, residuals
        self.clip = clip
        self.weights = shares * patient_weights(patients)
        self._offset = np.zeros(inputs.shape[1], np.float32)
        if centres and self.weights.any():
            mean = (self.weights / self.weights.sum()).astype(np.float32) @ inputs
            self._offset = mean * np.float32(1 - OFFSET_KEPT / (OFFSET_KEPT + float(mean @ mean)))
        lengths = [np.linalg.norm(part - self._offset, axis=1) for part in in_chunks(inputs)]
        self._lengths = np.hypot(np.concatenate(lengths), BIAS_INPUT)

    def logits(self, coefficients: Floats) -> Floats:
        """(n, ...) from (..., width + 1)."""
        flat = coefficients.reshape(-1, coefficients.shape[-1])
        logits = self._inputs @ flat[:, :-1].T.astype(np.float32) + flat[:, -1]
        return np.asarray(logits.reshape(len(logits), *coefficients.shape[:-1]))

    def gradient(self, coefficients: Floats) -> Floats:
        """Summed over patients, each of whom adds a length of at most `clip`."""
        return self._summed(self._clipped(self.logits(coefficients)))

    def curvature(self) -> float:
        """The largest eigenvalue of the inputs' scatter, which one patient moves by at most one."""
        weights = self.weights / np.maximum(self._lengths, 1) ** 2
        direction: Floats = np.random.default_rng(0).normal(size=self._inputs.shape[1:])
        for _ in range(20):
            unit = (direction / (np.linalg.norm(direction) or 1)).astype(np.float32)
            along = (weights * (self._inputs @ unit - self._offset @ unit)).astype(np.float32)
            direction = along @ self._inputs - along.sum() * self._offset
        return float(np.linalg.norm(direction))

    def left_out(self, descent: Descent, folds: Integers, start: Floats | None = None) -> Floats:
        """(n, problems) The change in the logits had each row's fold never trained."""
        changes = self.without_folds(descent, folds, start)
        return np.asarray(self.logits(changes)[np.arange(len(folds)), folds])

    def without_folds(
        self, descent: Descent, folds: Integers, start: Floats | None = None
    ) -> Floats:
        """(folds, problems, width + 1) The change in the coefficients had each fold never trained.

        The site runs the descent again as a change to the real one, under the same noise. It
        cannot ask how the other sites would have responded, so its remaining patients stand in
        for theirs, scaled up to the federation's size. Rows beyond `folds` are in none. `start` is
        the change in where the descent began.
        """
        count = int(folds.max(initial=0)) + 1
        folds = np.pad(folds, (0, len(self.weights) - len(folds)), constant_values=-1)
        kept = (folds[:, None] != np.arange(count))[..., None]
        by_size = descent.patients / max(self.weights.sum(), 1)
        stand_in = max(min(by_size, descent.curvature / max(self.curvature(), 1e-9)), 1)
        zeros = np.zeros((count, *descent.coefficients.shape))
        change = replace(descent, coefficients=zeros if start is None else start, velocity=zeros)
        for point in descent.points:
            real = self.logits(point[None])
            before = self._clipped(real)
            after = self._clipped(real + self.logits(change.point))
            change = change.moved(
                self._summed(np.where(kept, stand_in * (after - before), -before))
            )
        return change.coefficients

    def own_part(self, descent: Descent) -> Floats:
        """(n, problems) What each patient's own gradients added to their logits.

        Taking it away overcorrects, but uses no other patient's data, as `epsilon` requires.
        """
        zeros = np.zeros((len(self._inputs), len(descent.coefficients), 2))
        own = replace(descent, coefficients=zeros, velocity=zeros)
        for point in descent.points:
            weighted = self._clipped(self.logits(point)) * self.weights[:, None]
            own = own.moved(np.stack([weighted, BIAS_INPUT * weighted], axis=2))
        part = np.zeros(zeros.shape[:2])
        for rows in rows_by_patient(self._patients):
            inputs, (of_inputs, of_bias) = (
                self._inputs[rows],
                np.moveaxis(own.coefficients[rows], 2, 0),
            )
            part[rows] = inputs @ ((inputs - self._offset).T @ of_inputs) + of_bias.sum(axis=0)
        return part

    def _clipped(self, logits: Floats) -> Floats:
        residuals = self._residuals(logits)
        lengths = np.linalg.norm(residuals, axis=-1, keepdims=True)
        lengths = lengths * self._lengths.reshape(-1, *[1] * (residuals.ndim - 1))
        return np.asarray(residuals / np.maximum(lengths / self.clip, 1))

    def _summed(self, residuals: Floats) -> Floats:
        shape = residuals.shape[1:]
        weighted = residuals.reshape(len(residuals), int(np.prod(shape))).T * self.weights
        totals = weighted.sum(axis=1, keepdims=True)
        of_inputs = weighted.astype(np.float32) @ self._inputs - totals * self._offset
        return np.hstack([of_inputs, BIAS_INPUT * totals]).reshape(*shape, -1)


def rows_by_patient(patients: Integers) -> Sequence[Integers]:
    order = np.argsort(patients, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(patients[order])) + 1) if len(order) else []
