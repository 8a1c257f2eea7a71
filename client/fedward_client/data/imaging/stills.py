"""The still formats that Pillow reads: PNG, JPEG, TIFF and others."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from fedward_client.data.decoded import Unusable
from fedward_client.data.imaging.levels import own_range, to_bytes, unsigned_range
from fedward_client.data.imaging.source import Source, check_size

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000", "AVIF")
_TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0

# `check_size` is stricter, and gives the size in its message.
Image.MAX_IMAGE_PIXELS = None


def open_image(file: BinaryIO) -> tuple[ImageFile, int]:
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


def open_still(file: BinaryIO, legacy: bool = False) -> Source:
    image, frame_count = open_image(file)
    size = image.size
    deep_colour = frame_count == 1 and _is_deep_colour(image)

    @cache
    def levels() -> tuple[float, float]:
        """A clip's frames share the middle one's."""
        image.seek(frame_count // 2)
        return own_range(finite(np.asarray(image)), legacy)

    def frames(indices: Sequence[int]) -> Iterator[Image.Image]:
        for index in indices:
            if deep_colour and (shown := _deep_colour(file, image, legacy)):
                yield shown
                continue
            image.seek(index)
            if image.size not in (size, size[::-1]):
                raise Unusable("a file of several pages that differ in size, so not a clip")
            if image.mode.startswith(("I", "F")):
                values = finite(np.asarray(ImageOps.exif_transpose(image)))
                # Pillow inverts white-is-zero TIFF only up to 8 bits.
                inverted = getattr(image, "tag_v2", {}).get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO
                grey = to_bytes(values, *levels())
                yield Image.fromarray(~grey if inverted else grey)
            else:
                yield _opaque(ImageOps.exif_transpose(image))

    return Source(frame_count, frames)


def finite(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise Unusable("damaged: some pixels are not numbers")
    return values


def _opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _is_deep_colour(image: ImageFile) -> bool:
    in_colour = image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA")
    return in_colour and any(";16" in str(tile.args) for tile in image.tile)


def _deep_colour(file: BinaryIO, image: ImageFile, legacy: bool) -> Image.Image | None:
    """None where the values fill their 16 bits, so that Pillow's keeping the top 8 is right."""
    import av

    file.seek(0)
    codec = av.CodecContext.create(str(image.format).lower(), "r")
    assert isinstance(codec, av.VideoCodecContext)
    (frame,) = codec.decode(av.Packet(file.read()))
    values = frame.to_ndarray(format="rgba64le")
    colours = values[..., :3] * (values[..., 3:] > 0)
    _, white = unsigned_range(colours, legacy, legacy_white=2**16 - 1)
    if white == 2**16 - 1:
        return None
    shown = Image.fromarray(to_bytes(colours, 0, white))
    shown.info["exif"] = image.getexif().tobytes()
    return ImageOps.exif_transpose(shown)
