"""The one path from decoded frames to what a model sees: crop, clean, scale and pad."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from fedward_client.data.decoded import BLANK, DOCUMENT, Box, Geometry, Unusable
from fedward_client.data.imaging.content import looks_like
from fedward_client.data.imaging.overlays import find_overlays
from fedward_client.data.imaging.region import find_region
from fedward_client.data.imaging.source import Source, sample
from fedward_core.study.config import Preprocessing

MIN_SIDE = 8
_WORKING_SIDE = 1024
_BLANK_CONTRAST = 6
"""Grey levels between the darkest and the brightest part."""


@dataclass(frozen=True)
class Prepared:
    """An image or clip as a model sees it, and what was found on the way."""

    pixels: np.ndarray
    """uint8, of shape (frames, image_size, image_size, 1 or 3)."""
    geometry: Geometry
    frame_numbers: Sequence[int]
    overlays: tuple[str, ...] = ()
    looks_like: str = ""


def prepare(
    source: Source, settings: Preprocessing, wanted: Sequence[int] | None = None
) -> Prepared:
    """The sampled frames, or the `wanted` ones, cropped just as the sampled frames are."""
    indices = sample(source.frame_count, settings.clip_frames)
    size, frames = _shrunk(source.frames(indices), settings)
    scale = np.divide(size * 2, frames[0].size * 2)
    window = (0, 0, *frames[0].size)
    if source.region and settings.modality.traits.crop == "scan":
        window = tuple(np.rint(source.region / scale).astype(int).tolist())
        frames = [image.crop(window) for image in frames]
    _refuse_blank(frames)
    other = DOCUMENT if source.is_document else looks_like(frames[len(frames) // 2])

    mask = find_region(frames, settings.modality)
    inner = (mask and mask.getbbox()) or (0, 0, *frames[0].size)
    crop = Box(*(np.add(inner, window[:2] * 2) * scale).tolist())
    placed = _centred(crop, source.pixel_aspect, settings.image_size)
    # One at a time, since a whole loop may be wanted.
    others = (_shrunk([each], settings)[1][0].crop(window) for each in source.frames(wanted or ()))
    numbers = wanted or indices

    def cut_out(frame: Image.Image) -> Image.Image:
        masked = Image.composite(frame, Image.new(frame.mode, frame.size), mask) if mask else frame
        return masked.crop(inner)

    frames = [cut_out(frame) for frame in frames]
    overlays = find_overlays(frames, is_scan=settings.modality.traits.crop == "scan")

    x0, y0, x1, y1 = placed
    pixels = np.zeros((len(numbers), settings.image_size, settings.image_size, 3), np.uint8)
    for target, frame in zip(pixels, map(cut_out, others) if wanted else frames, strict=True):
        clean = overlays.removed_from(frame) if settings.format > 1 else frame
        scaled = clean.resize((x1 - x0, y1 - y0), Image.Resampling.BILINEAR)
        target[y0:y1, x0:x1] = np.asarray(scaled.convert("RGB"))
    if all(np.array_equal(pixels[..., 0], pixels[..., channel]) for channel in (1, 2)):
        pixels = np.ascontiguousarray(pixels[..., :1])
    return Prepared(
        pixels, _geometry(source, size, crop, Box(*placed)), numbers, overlays.kinds, other
    )


def unprepared(source: Source, wanted: Sequence[int]) -> Prepared:
    """The frames as a viewer shows them, for drawing on."""
    pixels = np.stack([np.atleast_3d(np.asarray(frame)) for frame in source.frames(wanted)])
    _, height, width, _ = pixels.shape
    whole = Box(0, 0, width, height)
    return Prepared(pixels, _geometry(source, (width, height), whole, whole), wanted)


def _geometry(source: Source, size: tuple[int, int], crop: Box, placed: Box) -> Geometry:
    return Geometry(
        width=size[0], height=size[1], crop=crop, placed=placed, mm_per_pixel=source.mm_per_pixel
    )


def _shrunk(
    frames: Iterable[Image.Image], settings: Preprocessing
) -> tuple[tuple[int, int], list[Image.Image]]:
    """The frames' stored size, and the frames made small enough to hold together."""
    sizes, kept = set(), []
    for frame in frames:
        sizes.add(frame.size)
        factor = max(frame.size) // max(_WORKING_SIDE, 2 * settings.image_size)
        kept.append(frame.reduce(factor) if factor > 1 else frame)
    width, height = sizes.pop()
    if sizes:
        raise Unusable("a clip whose frames differ in size")
    if min(width, height) < MIN_SIDE:
        raise Unusable(f"too small: {width} by {height} pixels")
    if len({frame.mode for frame in kept}) > 1:
        kept = [frame.convert("RGB") for frame in kept]
    return (width, height), kept


def _refuse_blank(frames: Sequence[Image.Image]) -> None:
    for frame in frames:
        # Averaging first keeps a few hot pixels or faint noise from counting as an image.
        coarse = np.asarray(frame.reduce(max(1, min(frame.size) // 64)))
        if np.ptp(coarse, axis=(0, 1)).max() >= _BLANK_CONTRAST:
            return
    raise Unusable(BLANK)


def _centred(crop: Box, pixel_aspect: float, side: int) -> tuple[int, int, int, int]:
    width, height = crop.x1 - crop.x0, (crop.y1 - crop.y0) * pixel_aspect
    across, down = (max(1, round(length * side / max(width, height))) for length in (width, height))
    left, top = (side - across) // 2, (side - down) // 2
    return left, top, left + across, top + down
