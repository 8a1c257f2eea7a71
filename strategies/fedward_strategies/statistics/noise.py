"""The Gaussian noise that every site adds to every vector that derives from patients.

By default the sites share the noise between them, and its size is set by its cost in accuracy.
Under `epsilon` each site adds all that its own patients need, so their guarantee rests on no other
party. Neighbouring data sets differ by one patient with all their images.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from cryptography.hazmat.primitives.ciphers import CipherContext
from numpy.typing import NDArray

from fedward_core.arrays import Floats
from fedward_core.files import sha256
from fedward_core.study.config import Study
from fedward_strategies.secure_sum.fixed_point import BLOCK, Part, Vector
from fedward_strategies.secure_sum.masks import stream_of

KEY_BYTES = 32
LARGEST_DRAW = 4.4
"""No noise on a float32 value exceeds this many deviations."""
DRAWN_SHARE = 0.1
"""Of the patients, whose labels `randomised_response` replaces."""

EPSILON_SHARES = {
    "count": 0.005,
    "locate": 0.06,
    "standardise": 0.27,
    "train": 0.47,
    "scale": 0.068,
    "temperature": 0.007,
    "calibrate": 0.12,
    "evaluate": 0.995,
}
"""Each stage's share of the squared Gaussian-DP budget. A test patient is in the count and the
evaluation alone, and every other patient is in all but the evaluation."""


@dataclass(frozen=True)
class Privacy:
    """How much noise a study's sums carry. Every party works it out from the charter."""

    sites: int
    sharers: int
    """The fewest sites in a sum, which divide the default noise between them. Zero: no noise."""
    mu: float | None = None
    """Under `epsilon`, the whole study's Gaussian-DP parameter (Dong, Roth and Su, 2022)."""
    randomises_labels: bool = False
    """Not under `epsilon`, which protects labels by itself and could not cover the draws."""

    @classmethod
    def of(cls, study: Study, sites: int, sharers: int) -> Self:
        mu = study.epsilon and gaussian_mu(study.epsilon, study.delta)
        return cls(sites, sharers, mu, study.task == "classification" and not mu)

    @property
    def widening(self) -> float:
        """By how much randomised labels raise the standard error of a figure."""
        return 1 / (1 - 2 * DRAWN_SHARE) if self.randomises_labels else 1

    def deviation(self, stage: str, usual: float, sensitivity: float, part: float = 1) -> float:
        """Of one site's noise. `usual` is the deviation that the whole sum has by default.

        `sensitivity` is the most that one patient can change the vector by, in length. `part` is
        how much of the stage's share of `epsilon` the vector spends.
        """
        if not self.sharers:
            return 0.0
        shared = usual / math.sqrt(self.sharers)
        if not self.mu:
            return shared
        return max(shared, sensitivity / (self.mu * math.sqrt(EPSILON_SHARES[stage] * part)))

    def in_sum(self, deviation: float) -> float:
        """The deviation of a sum to which every site adds `deviation`."""
        return deviation * math.sqrt(self.sites)


NO_NOISE = Privacy(sites=1, sharers=0)
"""For training in one place, where nothing is sent."""


@functools.cache
def gaussian_mu(epsilon: float, delta: float) -> float:
    """The largest mu that gives (epsilon, delta), by Balle and Wang's exact formula (2018)."""

    def below(x: float) -> float:
        return math.erfc(-x / math.sqrt(2)) / 2

    low, high = 0.0, 50.0
    for _ in range(60):
        mu = (low + high) / 2
        spent = below(mu / 2 - epsilon / mu) - math.exp(epsilon) * below(-mu / 2 - epsilon / mu)
        low, high = (mu, high) if spent <= delta else (low, mu)
    # Rounded down, because maths libraries differ in the last bit and a replay must not.
    return math.floor(low * 1e5) / 1e5


@dataclass(frozen=True)
class Exact:
    """One segment of a site's vector before its noise. Only `Noise.added` makes it a `Part`."""

    values: NDArray[np.floating[Any]]
    deviation: float | NDArray[np.floating[Any]]
    share: float = 1.0
    along: Floats | None = None
    """One more draw of noise, in this direction."""


Contribution = Sequence[Exact]


class Noise:
    """A site's noise for one study, from a key that never leaves it.

    A request always gets the same noise, so a restart changes no model and gives no second view.
    """

    def __init__(self, key: bytes) -> None:
        self._key = key

    def added(self, contribution: Contribution, request: str) -> Vector:
        """`request` is the request's hash."""
        stream = self._stream(request)

        def normal(like: NDArray[np.floating[Any]]) -> NDArray[np.floating[Any]]:
            if like.dtype == np.float32:
                # Updates of millions of weights, for which no epsilon is claimed.
                values = np.empty(like.size, np.float32)
                for block in np.split(values, range(BLOCK, like.size, BLOCK)):
                    draws = np.frombuffer(stream.update(bytes(2 * len(block))), "<u2")
                    _quantiles().take(draws, out=block, mode="wrap")
                return values.reshape(like.shape)
            radius, turn = _uniform(stream, (2, *like.shape))
            return np.asarray(np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * turn))

        def noised(exact: Exact) -> Part:
            values = normal(exact.values)
            values *= exact.deviation
            values += exact.values
            if exact.along is not None:
                values += normal(np.zeros(1)) * exact.along
            return Part(values, exact.share)

        return [noised(each) for each in contribution]

    def uniform(self, purpose: str, shape: tuple[int, ...]) -> Floats:
        """Between 0 and 1, and the same for the same `purpose`."""
        return _uniform(self._stream(purpose), shape)

    def _stream(self, purpose: str) -> CipherContext:
        return stream_of(bytes.fromhex(sha256(self._key + purpose.encode())))


def _uniform(stream: CipherContext, shape: tuple[int, ...]) -> Floats:
    bits = np.frombuffer(stream.update(bytes(8 * math.prod(shape))), "<u8") >> np.uint64(12)
    return np.asarray((bits + 0.5) / 2**52).reshape(shape)


@functools.cache
def _quantiles() -> NDArray[np.float32]:
    inverse = NormalDist().inv_cdf
    return np.array([inverse((step + 0.5) / 2**16) for step in range(2**16)], np.float32)
