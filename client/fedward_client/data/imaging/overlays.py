"""Finds calipers, text and lines that were drawn on an image, and fills them in from around.

People measure and annotate what worries them, so a model that sees overlays learns them in place
of the disease. Ultrasound is blurred across the beam, so a thin upright stroke in it was drawn.
Radiographs and photographs hold thin things of their own, such as wires and vessels, so there only
a clear cross or a pure white stroke counts.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations

import numpy as np
from PIL import Image, ImageChops, ImageDraw
from scipy import ndimage

from fedward_client.data.imaging.morphology import grown, opened

CALIPERS, WRITING = "calipers", "text or lines"

_MARGIN = 16
"""Farther than any shape reaches from its centre."""
_THIN = 7
"""Ink is narrower than a square of this side."""
_MAX_SHARE = 0.1
_MAX_MATCHES = 60
"""With more ink or more shapes than this, it is the image's own texture that matched."""
_MAX_JOINED = 12
_EXACT = 2
"""Levels by which ink may vary and still have been neither resized nor compressed."""
_FILL_STEPS = 40

_Offset = tuple[int, int]
_Probe = tuple[_Offset, _Offset]
"""Where a stroke passes, from a shape's centre, and the step from there to either side of it."""


@dataclass(frozen=True)
class _Shape:
    """It matches where each of its probes is brighter than both its sides by `contrast`."""

    kind: str
    probes: tuple[_Probe, ...]
    contrast: int
    reach: int
    """How far from a match its ink is looked for."""
    exact: bool = False
    """Whether all its probes must be of one level."""
    least_level: int = 0

    def above(self, grain: float) -> "_Shape":
        """For a grainy image, in which a shape of few probes would match by chance."""
        across_grain = {side for _, side in self.probes}
        factor = 0.7 if len(self.probes) > 12 else 1.5 if len(across_grain) > 1 else 2.8
        least = 0 if self.exact else round(factor * grain)
        return replace(self, contrast=min(least, 255)) if least > self.contrast else self


def _plus(distances: Sequence[int], side: int, contrast: int) -> _Shape:
    arms = [(sign * each) for each in distances for sign in (1, -1)]
    probes = [((arm, 0), (0, side)) for arm in arms] + [((0, arm), (side, 0)) for arm in arms]
    return _Shape(CALIPERS, tuple(probes), contrast, 3 * max(distances) - 2)


def _saltire(distances: Sequence[int], side: int, contrast: int) -> _Shape:
    arms = [(down * each, up * each) for each in distances for down in (1, -1) for up in (1, -1)]
    probes = [(arm, step) for step in ((0, side), (side, 0)) for arm in arms]
    return _Shape(CALIPERS, tuple(probes), contrast, 3 * max(distances) - 2)


def _shifted(shape: _Shape, down: int, across: int) -> _Shape:
    """With its upper arms moved down, and its left ones across."""
    probes = (((y + down * (y < 0), x + across * (x < 0)), side) for (y, x), side in shape.probes)
    return replace(shape, probes=tuple(probes))


def _stroke(length: int, slant: float, side: int, contrast: int, *, exact: bool = False) -> _Shape:
    steps = sorted(range(-(length // 2), length // 2 + 1), key=abs)
    probes = tuple(((step, round(step * slant)), (0, side)) for step in steps)
    return _Shape(WRITING, probes, contrast, 4 * side + 2, exact)


# The contrasts lie above what unmarked breast, echo, fundus and chest images reach.
_CROSSES = (
    _plus((3, 4), 2, 25),
    _plus((4, 5, 6), 3, 25),
    _plus((7, 9, 11), 5, 30),
    _saltire((3, 4), 3, 25),
    _saltire((5, 6, 7), 5, 30),
)
_SLANTS = (0, 0.5, -0.5, 1, -1, 1.5, -1.5, 2, -2)
_EXACT_STROKES = tuple(_stroke(7, slant, 4, 60, exact=True) for slant in _SLANTS)
_UPRIGHT_LINE = _Shape(WRITING, tuple(((n, 0), (0, 2)) for n in range(-10, 11)), 12, 0)
_LEVEL_LINE = _Shape(WRITING, tuple(((0, n), (1, 0)) for n in range(-14, 15)), 8, 0)
"""Tissue lies in level layers too, so this counts only where it meets an upright line."""
_ANYWHERE = (*_CROSSES, *_EXACT_STROKES)
_OUTSIDE_A_SCAN = (*_CROSSES, *(replace(each, least_level=255) for each in _EXACT_STROKES))
"""A rib seen edge on is a stroke of one level too, but is not pure white."""
_IN_A_SCAN = (
    *_ANYWHERE,
    _plus((2,), 2, 40),
    _saltire((2,), 2, 24),
    # Shrinking an image can leave a small cross with no pixel at its centre.
    *(_shifted(_saltire((2,), 2, 24), *by) for by in ((0, 1), (1, 0), (1, 1))),
    _stroke(5, 0, 2, 80),
    _stroke(9, 0, 4, 90),
    _UPRIGHT_LINE,
    _stroke(7, 0, 3, 20, exact=True),
)


@dataclass(frozen=True)
class Overlays:
    """What was drawn on an image, or on every frame of a clip."""

    kinds: tuple[str, ...]
    covered: np.ndarray
    """Which pixels it covers."""
    only_colour: bool = False
    """The image is grey but for its ink, whose tint compression has spread around it."""

    def removed_from(self, frame: Image.Image) -> Image.Image:
        """Each covered pixel becomes a smooth blend of the uncovered ones around it."""
        if not self.kinds:
            return frame
        pixels = np.array(frame.convert("L") if self.only_colour else frame)
        height, width = self.covered.shape
        rows, columns = np.nonzero(self.covered)
        flat = pixels.reshape(height * width, -1)
        here = rows * width + columns
        beside = [rows * width + np.clip(columns + step, 0, width - 1) for step in (1, -1)]
        beside += [np.clip(rows + step, 0, height - 1) * width + columns for step in (1, -1)]
        used, places = np.unique([here, *beside], return_inverse=True)
        own, *around = places.reshape(5, -1)
        values = flat[used].astype(np.float32)
        known = np.ones((len(used), 1), np.float32)
        values[own] = known[own] = 0
        # Spreading a weight beside the values makes every step a true average of known pixels.
        both = np.hstack([values, known])
        for _ in range(_FILL_STEPS):
            both[own] = sum(both[each] for each in around) / 4
        flat[here] = np.rint(both[own, :-1] / np.maximum(both[own, -1:], 1e-30))
        return Image.fromarray(pixels)


def find_overlays(frames: Sequence[Image.Image], *, is_scan: bool) -> Overlays:
    # Ink stays where it is while tissue moves, so a clip's darkest pixels show it best.
    steady = reduce(ImageChops.darker, frames)
    covered = np.zeros((steady.height, steady.width), bool)
    kinds = set()
    for plane, shapes in _planes(steady, is_scan):
        padded = np.pad(plane, _MARGIN, mode="edge")
        grain = _grain(plane)
        search = _Search(padded)
        raised = (shape.above(grain) for shape in shapes)
        matches = [(shape, found) for shape in raised if len(found := search.matches(shape))]
        if not matches:
            continue
        ink, found_kinds = _ink(padded, matches)
        ink = ink[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
        if 0 < ink.mean() <= _MAX_SHARE:
            covered |= ink
            kinds |= found_kinds
    if is_scan and (coloured := _coloured_lines(steady)) is not None:
        return Overlays(tuple(sorted(kinds or {WRITING})), covered | coloured, len(frames) == 1)
    return Overlays(tuple(sorted(kinds)), covered)


def _coloured_lines(image: Image.Image) -> np.ndarray | None:
    """In a grey scan, colour that is all thin lines is ink. Doppler flow comes in patches."""
    channels = [np.asarray(channel) for channel in image.split()]
    colour = reduce(np.maximum, channels) - reduce(np.minimum, channels)
    strong = colour > max(40, colour.max() // 2)
    if not strong.any() or (colour[~grown(strong, 17)] > 20).sum() > 0.001 * colour.size:
        return None
    boxes = ndimage.find_objects(ndimage.label(strong, np.ones((3, 3)))[0])
    longest = max(side.stop - side.start for box in boxes for side in box)
    if longest < 20 or opened(strong, 5).sum() > 0.35 * strong.sum():
        return None
    return np.asarray(strong if colour[~strong].max() <= _EXACT else grown(strong, 3))


def _planes(image: Image.Image, is_scan: bool) -> Iterator[tuple[np.ndarray, Sequence[_Shape]]]:
    """Views of the image in which ink is bright, each with the shapes to look for in it."""
    channels = [np.asarray(channel) for channel in image.split()]
    brightest, darkest = reduce(np.maximum, channels), reduce(np.minimum, channels)
    yield brightest, _IN_A_SCAN if is_scan else _OUTSIDE_A_SCAN
    if is_scan:
        yield ~darkest, _CROSSES
    if len(channels) > 1 and not is_scan:
        yield from ((channel, _OUTSIDE_A_SCAN) for channel in channels[1:])
    elif (colour := brightest - darkest).any():
        yield colour, _ANYWHERE


def _grain(plane: np.ndarray) -> float:
    """How far the image's own texture stands out from its left and right."""
    rows = plane[:: max(2, len(plane) // 64)].astype(np.int16)
    ridges = (rows[:, 2:-2] - np.maximum(rows[:, :-4], rows[:, 4:]))[rows[:, 2:-2] > 8]
    # Where little is lit, what is lit may be the ink itself.
    return float(np.percentile(ridges, 97)) if ridges.size > 0.2 * rows.size else 0


class _Search:
    """Looks for shapes in one padded plane. Only a shape's first probe looks at every pixel."""

    def __init__(self, padded: np.ndarray) -> None:
        self._flat, self._width = padded.ravel(), padded.shape[1]
        self._ridges: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def matches(self, shape: _Shape) -> np.ndarray:
        """The flat indices of the centres."""
        flat, width = self._flat, self._width
        (arm, side), *others = (
            (down * width + across, side_down * width + side_across)
            for (down, across), (side_down, side_across) in shape.probes
        )
        places, heights = self._ridge(side)
        centres = places[heights >= shape.contrast] - arm
        inside = (centres >= _MARGIN * width) & (centres < len(flat) - _MARGIN * width)
        centres = centres[inside & ((centres + _MARGIN) % width >= 2 * _MARGIN)]
        for other, side in others:
            if not len(centres):
                break
            at = centres + other
            level = flat[at].astype(np.int16)
            kept = level - np.maximum(flat[at - side], flat[at + side]) >= shape.contrast
            if shape.exact:
                kept &= abs(level - flat[centres + arm]) <= _EXACT
                kept &= level >= shape.least_level
            centres = centres[kept]
        return np.asarray(centres)

    def _ridge(self, side: int) -> tuple[np.ndarray, np.ndarray]:
        """The pixels that are brighter than both sides, and by how much."""
        if side not in self._ridges:
            sides = np.maximum(self._flat[: -2 * side], self._flat[2 * side :])
            heights = np.maximum(self._flat[side:-side], sides) - sides
            places = np.flatnonzero(heights >= _LEVEL_LINE.contrast)
            self._ridges[side] = places + side, heights[places]
        return self._ridges[side]


@dataclass(frozen=True)
class _Match:
    """One place where a shape was found."""

    shape: _Shape
    box: tuple[slice, ...]
    """Around its centres."""
    probed: np.ndarray
    """The flat indices of its pixels."""


def _ink(
    padded: np.ndarray, found: Sequence[tuple[_Shape, np.ndarray]]
) -> tuple[np.ndarray, set[str]]:
    """The pixels of what was drawn where shapes match, and its kinds."""
    raised = padded - opened(padded, _THIN)
    narrow = padded - ndimage.grey_opening(padded, (1, _THIN))
    matches = [match for shape, centres in found for match in _grouped(padded, shape, centres)]
    crosses = np.zeros(padded.shape, bool)
    for match in matches:
        crosses[match.box] |= match.shape.kind == CALIPERS
    # A caliper's own arm, or its number, is not text besides.
    kinds = {
        match.shape.kind
        for match in matches
        if match.shape.kind == CALIPERS or not crosses[_widened(match.box, 16, 16)].any()
    }

    ink = np.zeros(padded.shape, bool)
    crisp = defaultdict(list)
    for match in matches:
        if (level := _crisp_level(padded, raised, match)) is not None:
            crisp[level].append(match.probed)
    for level, probed in crisp.items():
        same = (padded >= max(0, level - _EXACT)) & (padded <= min(255, level + _EXACT))
        seeds = same & (narrow > 60)
        seeds.flat[np.concatenate(probed)] = True
        # Whatever is joined to it in the same ink goes too: an arrow's head, a drawn outline.
        ink |= ndimage.binary_propagation(seeds, np.ones((3, 3)), same & (raised > 0) | seeds)
    fringe = grown(ink, 3) & ~ink & (narrow > 60)
    for match in [
        match
        for match in matches
        if ink.flat[match.probed].mean() < 0.5 or fringe[_widened(match.box, 5, 5)].sum() > 3
    ]:
        if match.shape.reach:
            _add_soft_ink(ink, padded, raised, narrow, match)
    for shape, centres in found:
        if not shape.reach and not ink.flat[centres].all():
            ink |= _frames(padded, centres[~ink.flat[centres]])
    return ink | _measuring_lines(np.where(ink, padded - raised, padded), raised, crosses), kinds


def _grouped(padded: np.ndarray, shape: _Shape, centres: np.ndarray) -> list[_Match]:
    centred = np.zeros(padded.shape, bool)
    centred.flat[centres] = True
    groups, count = ndimage.label(centred, np.ones((3, 3)))
    if count > _MAX_MATCHES * (1 if shape.kind == CALIPERS else 10):
        return []
    numbers = groups.flat[centres]
    return [
        _Match(shape, box, _probed(padded, shape, centres[numbers == number]))
        for number, box in enumerate(ndimage.find_objects(groups), 1)
    ]


def _add_soft_ink(
    ink: np.ndarray, padded: np.ndarray, raised: np.ndarray, narrow: np.ndarray, match: _Match
) -> None:
    """Ink that was smoothed or compressed. Bright tissue nearby stays, as it is wide."""
    level, contrast = (float(np.median(each.flat[match.probed])) for each in (padded, raised))
    reach = match.shape.reach
    # The rest of a word, or a caliper's number, lies farther off, and is taken only if clear.
    for down, across, least in ((reach, reach, 0.35 * contrast), (reach + 4, 3 * reach, 70)):
        near = _widened(match.box, down, across)
        lit = (raised[near] > least) & (padded[near] > level - max(40, 0.6 * contrast))
        strokes = lit & (narrow[near] > max(least, 25))
        ink[near] |= grown(ndimage.binary_dilation(strokes, iterations=3, mask=lit), 3)
    if match.shape.kind == CALIPERS:
        level_arms = _widened(match.box, 0, reach * 2 // 3)
        ink[_widened(level_arms, 1, 0)] |= (raised[level_arms] > 0.35 * contrast).any(axis=0)


def _probed(padded: np.ndarray, shape: _Shape, centres: np.ndarray) -> np.ndarray:
    arms = [down * padded.shape[1] + across for (down, across), _ in shape.probes]
    return np.ravel(np.add.outer(centres, arms))


def _widened(box: tuple[slice, ...], down: int, across: int) -> tuple[slice, ...]:
    by = (down, across)
    return tuple(slice(max(0, s.start - n), s.stop + n) for s, n in zip(box, by, strict=True))


def _frames(padded: np.ndarray, upright_centres: np.ndarray) -> np.ndarray:
    """Long upright lines and the level ones that meet them, as around a Doppler window."""
    upright, lines = np.zeros((2, *padded.shape), bool)
    upright.flat[_probed(padded, _UPRIGHT_LINE, upright_centres)] = True
    lines.flat[_probed(padded, _LEVEL_LINE, _Search(padded).matches(_LEVEL_LINE))] = True
    joined = ndimage.binary_propagation(upright, mask=grown(upright | lines, 9))
    return grown(upright | (lines & joined), 3)


def _crisp_level(padded: np.ndarray, raised: np.ndarray, match: _Match) -> int | None:
    """The ink's one level, if it has one and ends sharply. Smoothed lettering has a fringe."""
    levels = padded.flat[match.probed]
    level = int(np.median(levels))
    near = _widened(match.box, match.shape.reach + 2, match.shape.reach + 2)
    same = abs(padded[near].astype(np.int16) - level) <= _EXACT
    fringe = grown(same, 3) & ~same
    beyond = grown(same, 5) & ~same & ~fringe
    if np.ptp(levels) > _EXACT or not beyond.any():
        return None
    halo = raised[near][fringe].mean() - raised[near][beyond].mean()
    return level if halo < 0.08 * np.median(raised.flat[match.probed]) else None


def _measuring_lines(padded: np.ndarray, raised: np.ndarray, crosses: np.ndarray) -> np.ndarray:
    """The dotted lines that scanners draw between two calipers."""
    groups, count = ndimage.label(grown(crosses, 5))
    lines = Image.new("1", padded.shape[::-1])
    boxes = ndimage.find_objects(groups) if count <= _MAX_JOINED else []
    centres = [np.array([(s.start + s.stop - 1) / 2 for s in box]) for box in boxes]
    for one, other in combinations(centres, 2):
        length = float(np.hypot(*(other - one)))
        if length < 24:
            continue
        along = (other - one) / length
        points = one + np.arange(7, length - 7)[:, None] * along
        parallel = points + np.arange(-4, 5)[:, None, None] * along[::-1] * (1, -1)
        profiles = padded[tuple(np.rint(parallel).astype(int).transpose(2, 0, 1))].astype(int)
        # Dots flicker along the line, and the tissue on either side of it does not.
        flicker = abs(np.diff(profiles)).mean(axis=1)
        ridge = profiles[3:6].max(axis=0) - np.maximum(profiles[1], profiles[7])
        if (
            flicker[3:6].max() > 2.5 * max(flicker[1], flicker[7], 5)
            or np.percentile(ridge, 10) > 30
        ):
            ImageDraw.Draw(lines).line([*one[::-1], *other[::-1]], fill=1)
    drawn = np.asarray(lines)
    return np.asarray(grown(drawn, 3) | grown(drawn, 5) & (raised > 40)) if drawn.any() else drawn
