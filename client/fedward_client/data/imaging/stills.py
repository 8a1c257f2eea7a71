"""PNG, JPEG, TIFF, BMP, GIF and WebP."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fedward_client.data.decoded import Unusable
from fedward_client.data.imaging.source import Source, check_size, to_bytes, white_level

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP")
_TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0

# `check_size` is stricter, and gives the size in its message.
Image.MAX_IMAGE_PIXELS = None


def open_image(file: BinaryIO) -> tuple[Image.Image, int]:
    """The image, not yet decoded, and how many frames it has."""
    try:
        image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError as error:
        raise Unusable("damaged: its image header cannot be read") from error
    size = image.size
    check_size(*size)
    # A camera's JPEG may hold previews as further frames.
    frame_count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    check_size(*size, frame_count)
    return image, frame_count


def open_still(file: BinaryIO) -> Source:
    image, frame_count = open_image(file)
    size = image.size

    def frames(indices: Sequence[int]) -> Iterator[Image.Image]:
        for index in indices:
            image.seek(index)
            if image.size != size:
                raise Unusable("a file of several pages that differ in size, so not a clip")
            yield _displayed(image)

    return Source(frame_count, frames)


def _displayed(stored: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(stored)
    if image.mode.startswith(("I", "F")):
        grey = _deep_grey(np.asarray(image))
        # Pillow inverts white-is-zero TIFF only up to 8 bits.
        inverted = getattr(stored, "tag_v2", {}).get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO
        return Image.fromarray(~grey if inverted else grey)
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _deep_grey(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise Unusable("damaged: some pixels are not numbers")
    if values.dtype.kind == "f" or values.min() < 0:
        return to_bytes(values, float(values.min()), float(values.max()))
    return to_bytes(values, 0, white_level(values))
