"""Strategies that treat the sites' mean change as a gradient, with Flower's formulas."""

import math

import numpy as np
from pydantic import Field

from fedward_core.training.weights import Weights
from fedward_strategies.strategy.base import Memory, Strategy


class FedAvgM(Strategy):
    """Momentum (Hsu et al., 2019)."""

    momentum: float = Field(0.5, ge=0, lt=1)
    rate: float = Field(1.0, gt=0, le=100)

    def step(self, mean: Weights, memory: Memory, round_number: int) -> tuple[Weights, Memory]:
        velocity = self.momentum * memory[0] + mean if memory else mean
        return np.float32(self.rate) * velocity, (velocity,)


class _Adaptive(Strategy):
    """Reddi et al., ICLR 2021. A round moves a weight by a few local learning rates, so `eta`
    and `tau` are in that unit, and one default suits every network."""

    eta: float = Field(10.0, gt=0, le=1e4)
    tau: float = Field(1.0, gt=0, le=1e4)
    beta_1: float = Field(0.9, ge=0, lt=1)
    beta_2: float = Field(0.99, ge=0, lt=1)

    def step(self, mean: Weights, memory: Memory, round_number: int) -> tuple[Weights, Memory]:
        first, second = memory or (np.zeros_like(mean), np.zeros_like(mean))
        first = self.beta_1 * first + (1 - self.beta_1) * mean
        second = self._second_moment(second, mean * mean)
        unit = self.study.learning_rate
        rate = self.eta * unit * self._correction(round_number)
        return rate * first / (np.sqrt(second) + self.tau * unit), (first, second)

    def _second_moment(self, before: Weights, square: Weights) -> Weights:
        return self.beta_2 * before + (1 - self.beta_2) * square

    def _correction(self, round_number: int) -> float:
        return 1.0


class FedAdam(_Adaptive):
    """Adam at the coordinator, on the sites' mean change (Reddi et al., ICLR 2021)."""

    def _correction(self, round_number: int) -> float:
        # Products and not powers, whose last bit differs between maths libraries.
        first, second = (math.prod([b] * (round_number + 1)) for b in (self.beta_1, self.beta_2))
        return math.sqrt(1 - second) / (1 - first)


class FedYogi(_Adaptive):
    """Yogi at the coordinator, on the sites' mean change (Reddi et al., ICLR 2021)."""

    def _second_moment(self, before: Weights, square: Weights) -> Weights:
        after: Weights = before - (1 - self.beta_2) * square * np.sign(before - square)
        return after
