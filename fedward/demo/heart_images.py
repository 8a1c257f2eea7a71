"""Synthetic apical echo of a beating left ventricle, whose ejection fraction is known."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from fedward.demo.breast_images import COLUMNS, ROWS, Scanner, speckle
from fedward_core.arrays import Flags, Floats, Pixels

SYSTOLE = 0.38
"""The share of a beat in which the ventricle empties."""
WALL_PIXELS = 6


@dataclass(frozen=True)
class Heart:
    """A made-up left ventricle: an ellipsoid whose apex stays still. Lengths are in pixels."""

    ejection_fraction: float
    """In percent."""
    apex: tuple[float, float]
    tilt: float
    half_length: float
    half_width: float
    """At end-diastole."""

    @classmethod
    def drawn(cls, random: np.random.Generator) -> Self:
        """A third of them have failing hearts, which are also larger."""
        is_failing = random.random() < 1 / 3
        fraction = random.normal(32, 6) if is_failing else random.normal(56, 8)
        return cls(
            ejection_fraction=round(float(np.clip(fraction, 15, 75))),
            apex=(random.uniform(58, 70), random.uniform(20, 28)),
            tilt=random.uniform(-0.15, 0.15),
            half_length=random.uniform(26, 32),
            half_width=random.uniform(14, 18) + 2 * is_failing,
        )

    def radius(self, moment: float) -> Floats:
        """(ROWS, COLUMNS) 1 on the boundary. `moment` counts beats from end-diastole."""
        moment %= 1
        turn = moment / SYSTOLE if moment < SYSTOLE else 1 + (moment - SYSTOLE) / (1 - SYSTOLE)
        left = 1 - self.ejection_fraction / 100 * (1 - math.cos(math.pi * turn)) / 2
        # The volume goes with the length and the width squared.
        length, width = self.half_length * left**0.2, self.half_width * left**0.4
        down, across = np.indices((ROWS, COLUMNS)) - np.reshape(self.apex[::-1], (2, 1, 1))
        along = down * math.cos(self.tilt) + across * math.sin(self.tilt)
        aside = across * math.cos(self.tilt) - down * math.sin(self.tilt)
        return np.asarray(np.hypot(along / length - 1, aside / width))

    def outline(self, moment: float) -> Flags:
        return self.radius(moment) < 1

    def frames(
        self, moments: Sequence[float], scanner: Scanner, random: np.random.Generator
    ) -> Pixels:
        """(moments, ROWS, COLUMNS) Grey levels."""
        depth = (np.array([self.radius(each) for each in moments]) - 1) * self.half_width
        echo = 0.1 + 0.6 * expit(1.5 * depth) - 0.35 * expit(depth - WALL_PIXELS)
        grains = np.array([speckle(scanner, random) for _ in moments[:4]])
        grey = scanner.gain * (echo * grains[np.arange(len(echo)) % 4]) ** scanner.gamma
        grey += random.normal(0, scanner.noise, grey.shape)
        down, across = np.indices((ROWS, COLUMNS))
        off_axis = np.abs(across - COLUMNS / 2)
        fan = (off_axis < 1.1 * (down - 2)) & (np.hypot(off_axis, down) < ROWS - 3)
        return np.asarray(255 * grey.clip(0.05, 1) * fan, np.uint8)
