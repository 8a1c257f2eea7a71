"""Synthetic four-chamber echo loops with colour Doppler, and septal defects that show briefly."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

from fedward.demo.breast_images import COLUMNS, ROWS, Scanner, speckle
from fedward_client.data.decoded import Box
from fedward_core.arrays import Floats, Pixels

DEFECTS = ("vsd", "asd")
FRAMES = 50
VISIBLE_FRAMES = 5
MM_PER_PIXEL = 0.6

_SEPTA = {"vsd": (-22, -6), "asd": (14, 24)}
"""Where each defect may lie, in pixels below the middle of the heart."""
_PHASES = {"vsd": 0.25, "asd": 0.75}
"""A ventricle's shunt shows in systole, and an atrium's in diastole."""
_JETS = {"vsd": (1.0, 0.75, 0.1), "asd": (1.0, 0.3, 0.1)}
_INFLOW, _OUTFLOW = (0.8, 0.15, 0.1), (0.1, 0.3, 0.9)


@dataclass(frozen=True)
class Shunt:
    """A made-up defect, and the frames and box in which it shows."""

    frames: range
    """Those that it shows in."""
    box: Box


@dataclass(frozen=True)
class Loop:
    """A made-up echo loop, with its defects."""

    pixels: Pixels
    """RGB, (FRAMES, ROWS, COLUMNS, 3)."""
    shunts: dict[str, Shunt]


def loop(defects: Collection[str], scanner: Scanner, random: np.random.Generator) -> Loop:
    """One heartbeat, from any moment in it. Healthy hearts have flow in colour too."""
    down, across = np.indices((ROWS, COLUMNS), np.float32)
    middle = (random.uniform(52, 76), random.uniform(58, 70))
    x, y = across - middle[0], down - middle[1]
    start = random.random()
    beat = np.sin(2 * np.pi * (np.arange(FRAMES) / FRAMES + start), dtype=np.float32)
    squeeze = 1 - 0.15 * beat[:, None, None]

    # Two ventricles above two atria, which fill as the ventricles empty.
    side = np.abs(x) - 15
    ventricles = ((side / 12) ** 2 + ((y + 14) / 21) ** 2) / squeeze**2
    atria = ((side / 12) ** 2 + ((y - 21) / 11) ** 2) * squeeze**2
    blood = np.clip(4 * (1.1 - np.minimum(ventricles, atria)), 0, 1)
    texture = 1 + 3 * gaussian_filter(random.normal(size=down.shape), 4)
    grains = np.stack([speckle(scanner, random) for _ in range(4)])[np.arange(FRAMES) % 4]
    grey = scanner.gain * ((0.55 - 0.42 * blood) * texture * grains).clip(0) ** scanner.gamma
    frames = np.repeat(grey[..., None].astype(np.float32), 3, axis=3)

    flow = _blob(side, y + random.uniform(4, 14), 5, 9)
    _paint(frames, flow * (-beat[:, None, None]).clip(0), _INFLOW)
    _paint(frames, flow * beat[:, None, None].clip(0), _OUTFLOW)
    shunts = {}
    for defect in (each for each in DEFECTS if each in defects):
        peak = round((_PHASES[defect] - start) % 1 * FRAMES)
        first = int(np.clip(peak - VISIBLE_FRAMES // 2, 0, FRAMES - VISIBLE_FRAMES))
        depth = random.uniform(*_SEPTA[defect])
        wide, high = random.uniform(10, 15), random.uniform(6, 9)
        jet = _blob(x, y - depth, wide, high) * random.uniform(0.6, 1, (VISIBLE_FRAMES, *x.shape))
        _paint(frames[first : first + VISIBLE_FRAMES], jet, _JETS[defect])
        centre, reach = np.add(middle, (0, depth)), np.array([wide, high])
        corners = np.concatenate([centre - reach, centre + reach]).round()
        shunts[defect] = Shunt(range(first, first + VISIBLE_FRAMES), Box(*corners.tolist()))

    frames += scanner.noise * random.standard_normal((*grey.shape, 1), np.float32)
    off_axis = np.abs(across - COLUMNS / 2)
    fan = (off_axis < 1.1 * (down - 2)) & (np.hypot(off_axis, down) < ROWS - 3)
    return Loop((frames.clip(0.05, 1) * np.float32(255) * fan[..., None]).astype(np.uint8), shunts)


def _blob(x: np.ndarray, y: np.ndarray, wide: float, high: float) -> Floats:
    inside: Floats = np.clip(3 * (1 - (x / wide) ** 2 - (y / high) ** 2), 0, 1)
    return inside


def _paint(frames: np.ndarray, strength: Floats, colour: tuple[float, float, float]) -> None:
    where = strength > 0
    frames[where] += strength[where, None] * (colour - frames[where])
