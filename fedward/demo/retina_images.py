"""Synthetic wide-field photographs of a premature infant's retina. They are drawings, not data."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from fedward.demo.breast_images import Scanner
from fedward_core.arrays import Floats

CLASSES = ("normal", "ROP", "AP-ROP")
VIEWS = {
    "posterior": (0, 0),
    "temporal": (0, 1),
    "nasal": (0, -1),
    "superior": (-1, 0),
    "inferior": (1, 0),
}
"""Where the camera is aimed, down and across from the optic disc."""
SIDE = 112
_AIM = 24
_EYE = SIDE + 2 * _AIM
_FINER = 3
"""Vessels are drawn this much larger and then shrunk, which smooths them."""


def eye(label: str, random: np.random.Generator) -> Floats:
    """(side, side, 3) from 0 to 1, with the optic disc in the middle.

    In ROP the vessels stop at a pale ridge, with bloodless retina beyond. In the aggressive
    posterior form they stop sooner, with a faint ridge at most, and are wide and twisted.
    """
    reach, ridge, plus = {
        "normal": (random.uniform(75, 95), 0.0, random.uniform(0, 0.25)),
        "ROP": (random.uniform(38, 52), random.uniform(0.3, 0.9), random.uniform(0.1, 0.55)),
        "AP-ROP": (random.uniform(30, 44), random.uniform(0, 0.2), random.uniform(0.55, 1)),
    }[label]
    down, across = np.mgrid[:_EYE, :_EYE] - _EYE / 2
    radius, angle = np.hypot(down, across), np.arctan2(down, across)
    beyond = radius - reach * (1 + 0.06 * np.sin(3 * angle + random.uniform(0, 2 * np.pi)))
    choroid = gaussian_filter(random.normal(size=radius.shape), 3)
    pigment = np.array([0.72, 0.36, 0.2]) * random.uniform(0.75, 1.15)
    colour = pigment * (1 + 0.05 * choroid / choroid.std())[..., None]
    for paint, cover in (
        ((0.6, 0.48, 0.38), 0.45 * expit(beyond / 2)),
        ((0.95, 0.88, 0.8), ridge * np.exp(-((beyond / 1.8) ** 2))),
        ((0.98, 0.85, 0.6), expit(6 - radius)),
        ((0.4, 0.06, 0.06), 0.8 * _vessels(plus, random) * expit(-beyond)),
    ):
        colour += (np.array(paint) - colour) * cover[..., None]
    painted: Floats = colour
    return painted


def photograph(
    retina: Floats, view: str, camera: Scanner, random: np.random.Generator
) -> NDArray[np.uint8]:
    """(SIDE, SIDE, 3) through a round aperture."""
    top, left = (_AIM + round(aim * random.uniform(0.6, 1) * _AIM) for aim in VIEWS[view])
    blur = 0.4 * camera.speckle_pixels
    seen = gaussian_filter(retina[top : top + SIDE, left : left + SIDE], (blur, blur, 0))
    radius = np.hypot(*np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j])[..., None]
    lit = camera.gain * random.uniform(0.85, 1.1) * (seen * (1 - 0.3 * radius**2)) ** camera.gamma
    lit += random.normal(0, camera.noise, lit.shape)
    levels: NDArray[np.uint8] = (255 * lit.clip(0, 1) * (radius < 0.98)).astype(np.uint8)
    return levels


def _vessels(plus: float, random: np.random.Generator) -> Floats:
    """How much of each pixel they cover. `plus`, from 0 to 1, widens and twists them."""
    canvas = Image.new("L", (_FINER * _EYE,) * 2)
    pen, along = ImageDraw.Draw(canvas), np.arange(0, _EYE * 0.7, 1.5)
    for heading in np.linspace(0, 2 * np.pi, 9, endpoint=False) + random.normal(0, 0.25, 9):
        bend, phase, fork = random.normal(0, 0.004), random.uniform(0, 7), random.uniform(12, 30)
        for side in (-1, 1):
            turned = heading + bend * along + side * 0.2 * np.tanh(np.maximum(along - fork, 0) / 15)
            path = (along + 1j * (0.4 + 3 * plus) * np.sin(along / 2.5 + phase)) * np.exp(
                1j * turned
            )
            points = _FINER * (np.column_stack([path.real, path.imag]) + _EYE / 2)
            pen.line(points.ravel().tolist(), 255, round(_FINER * (0.8 + 1.6 * plus)), "curve")
    return np.asarray(canvas.reduce(_FINER), np.float64) / 255
