"""Tells tissue from everything else on an ultrasound screen.

Panels and borders are flat. Text and traces are thin and sharp. Tissue is neither: it is a
thick patch of light, with whatever faint light is joined to it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from fedward_client.data.imaging.morphology import eroded, grown, opened

_DARK = 24
"""A flat area below this level may be deep tissue, so only a brighter one counts as a panel."""
_NOISE = 3
_SHARP = 50
"""How far a thin stroke must stand out to be taken for text or a trace."""
_DENSE = 0.85
"""Speckle lights up more of a window than this, and even bold text less."""
_LEAST_SCAN_SHARE = 0.02
_FLAT_LINE = 0.4
"""The share of a row or column that one flat level must hold to be a panel or the backdrop."""


@dataclass(frozen=True)
class _Patch:
    number: int
    area: int
    flat: bool
    top: int
    bottom: int
    left: int
    right: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top


def find_scan(brightness: np.ndarray) -> np.ndarray | None:
    """Which pixels are tissue, or None if the image is all scan or holds no clear one."""
    window = max(5, max(brightness.shape) // 32) | 1
    flat = grown(brightness, 3) - eroded(brightness, 3) <= 1
    panels, black = _panels_and_black(brightness, flat)
    light = np.where(panels, 0, brightness - black)
    nearby = grown(light, 5)
    # The relative bar drops the ripples that JPEG leaves around bright text.
    lit = (light > _NOISE) & (light * 8 > nearby)
    dense = ndimage.uniform_filter(lit.astype(np.float32), window) > _DENSE
    thick = lit & grown(dense, window)
    sharp = (light - opened(light, 5) > _SHARP) & ~thick
    faint = opened(lit & ~grown(sharp, 7), 3)

    numbers, _ = ndimage.label(thick | faint, np.ones((3, 3)))
    patches = _patches(numbers, dense, flat)
    chosen = _choose(patches, brightness.shape[1])
    if sum(patch.area for patch in chosen) < _LEAST_SCAN_SHARE * brightness.size:
        return None
    tissue = np.isin(numbers, [patch.number for patch in chosen])
    # The tip of a fan is thin and sharp too, so the patches grow a little way back into it.
    tissue = ndimage.binary_dilation(tissue, iterations=window // 2 + 1, mask=lit | tissue)

    # With the skin at the very top and nothing drawn around it, someone has cropped already.
    # Whatever is dark there is a shadow or deep tissue, and stays.
    drawn = (sharp | panels | thick) & ~grown(tissue, 2 * window + 1)
    if tissue[: window // 2 + 1].any() and drawn.sum() < 3 * window:
        return None
    return np.asarray(tissue)


def _panels_and_black(brightness: np.ndarray, flat: np.ndarray) -> tuple[np.ndarray, int]:
    """Borders and banners, known by a flat line near an edge, and the level of the backdrop."""
    levels: set[int] = set()
    for values, is_flat in ((brightness, flat), (brightness.T, flat.T)):
        margin = len(values) // 10
        lines = np.r_[:margin, -margin:0]
        for line in lines[is_flat[lines].mean(axis=1) > _FLAT_LINE]:
            counts = np.bincount(values[line][is_flat[line]])
            levels.update(np.flatnonzero(counts > _FLAT_LINE * values.shape[1]).tolist())
    of_a_panel = np.zeros(256, bool)
    for level in levels:
        of_a_panel[level - 2 : level + 3] |= level >= _DARK
    panels = grown(flat & of_a_panel[brightness], 3)
    return panels, min((level for level in levels if level < _DARK), default=0)


def _patches(numbers: np.ndarray, dense: np.ndarray, flat: np.ndarray) -> list[_Patch]:
    """The connected patches that are thick somewhere."""
    areas = np.bincount(numbers.ravel())
    dense_areas = np.bincount(numbers[dense], minlength=len(areas))
    flat_areas = np.bincount(numbers[dense & flat], minlength=len(areas))
    return [
        _Patch(
            number,
            int(areas[number]),
            flat_areas[number] > 0.7 * dense_areas[number],
            *(rows.start, rows.stop, columns.start, columns.stop),
        )
        for number, (rows, columns) in enumerate(ndimage.find_objects(numbers), 1)
        if dense_areas[number]
    ]


def _choose(patches: list[_Patch], screen_width: int) -> list[_Patch]:
    """The scan's main patch, and those that a shadow or a second pane sets apart from it."""
    if not patches:
        return []
    largest = max(patch.area for patch in patches)
    large = [patch for patch in patches if patch.area >= 0.3 * largest]
    # A Doppler or M-mode strip may be larger than its scan, but lies below it.
    main = min(large, key=lambda patch: (patch.flat, patch.width > 5 * patch.height, patch.top))
    below = [patch for patch in patches if patch.top >= main.bottom]
    span, depth = _extent(below)
    beside = [
        p for p in patches if p.bottom > main.top and p not in below and p.area >= 0.1 * largest
    ]
    scan_span, _ = _extent(beside)
    has_strip = span > max(0.6 * screen_width, 1.1 * scan_span, 2 * depth)

    def belongs(patch: _Patch) -> bool:
        in_line = main.left <= (patch.left + patch.right) / 2 <= main.right
        if (patch.flat and not main.flat) or (has_strip and patch in below):
            return False
        if patch.bottom <= main.top:
            # Above the scan, only its own near field has the same edges or lies close.
            same_edges = abs(patch.left - main.left) + abs(patch.right - main.right) <= 4
            near_field = main.top - patch.bottom < patch.height and patch.width < main.width
            return same_edges or (in_line and near_field and patch.width < 4 * patch.height)
        # Beside the scan, a colour bar is narrow and far off; tissue past a shadow is near.
        gap = max(patch.left - main.right, main.left - patch.right)
        near = gap < patch.width > 0.06 * screen_width
        return in_line or (
            patch.area >= 0.05 * largest and (near or patch.width > 0.15 * screen_width)
        )

    return [patch for patch in patches if patch is main or belongs(patch)]


def _extent(patches: list[_Patch]) -> tuple[int, int]:
    """The width and the height of the rectangle around them."""
    if not patches:
        return 0, 0
    return (
        max(patch.right for patch in patches) - min(patch.left for patch in patches),
        max(patch.bottom for patch in patches) - min(patch.top for patch in patches),
    )
