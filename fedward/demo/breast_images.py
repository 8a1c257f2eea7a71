"""Synthetic breast-ultrasound pictures: speckled tissue, a lesion, and a scanner's own look."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from fedward_core.arrays import Floats

CLASSES = ("normal", "benign", "malignant")
ROWS, COLUMNS = 112, 128


@dataclass(frozen=True)
class Scanner:
    """A made-up scanner, and how it colours its images."""

    model: str
    software: str
    gain: float
    gamma: float
    speckle_pixels: float
    noise: float


def picture(label: str, scanner: Scanner, random: np.random.Generator) -> NDArray[np.uint8]:
    """(ROWS, COLUMNS) grey levels."""
    down, across = np.mgrid[0 : 1 : ROWS * 1j, 0 : 1 : COLUMNS * 1j]
    layers = gaussian_filter(random.normal(size=down.shape), (3, 18))
    echo = (0.5 + 0.07 * layers / layers.std()) * (1.1 - 0.35 * down)
    if label != "normal":
        echo *= _lesion(down, across, label == "malignant", random)
    grey = scanner.gain * (echo * speckle(scanner, random)) ** scanner.gamma
    grey += random.normal(0, scanner.noise, grey.shape)
    levels: NDArray[np.uint8] = (255 * grey.clip(0.02, 1)).astype(np.uint8)
    return levels


def speckle(scanner: Scanner, random: np.random.Generator) -> Floats:
    """The envelope of many scatterers, blurred by the beam. Its values lie around 1."""
    beam = (0, 0.6 * scanner.speckle_pixels, scanner.speckle_pixels)
    envelope = np.hypot(*gaussian_filter(random.normal(size=(2, ROWS, COLUMNS)), beam))
    grain: Floats = np.sqrt(envelope / envelope.mean())
    return grain


def _lesion(down: Floats, across: Floats, malignant: bool, random: np.random.Generator) -> Floats:
    """What the lesion multiplies the echo by.

    A benign one tends to be smooth, wide and bright behind; a malignant one lobed, tall and dark
    behind. The two overlap, so that some pictures really are ambiguous.
    """
    suspicion = float(np.clip(random.normal(0.8 if malignant else 0.2, 0.18), 0, 1))
    size = random.uniform(0.11, 0.18)
    depth = (down - random.uniform(0.3, 0.5)) / (size * (0.7 + 0.5 * suspicion))
    width = (across - random.uniform(0.3, 0.7)) / (size * (1.3 - 0.4 * suspicion))
    lobes = np.sin(random.integers(5, 9) * np.arctan2(depth, width) + random.uniform(0, 2 * np.pi))
    inside = expit(10 * (1 + 0.3 * suspicion * lobes - np.hypot(depth, width)))
    behind = expit(4 * (depth - 0.5)) * expit(8 * (0.9 - np.abs(width)))
    factor: Floats = (1 - 0.75 * inside) * (1 + (0.5 - 1.1 * suspicion) * behind)
    return factor
