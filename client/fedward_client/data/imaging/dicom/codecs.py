"""Lossy JPEG and RLE frames, which are most of what ultrasound scanners store.

pydicom's JPEG plugins convert colour twice when a frame has an Adobe marker (Pillow), fill a cut
frame with grey (GDCM), or are under the GPL (the only one for 12 bits). Its RLE decoder is a
Python loop. Each function here gives a frame's values, and the colour space they are left in.
"""

import io
import struct
from itertools import pairwise
from typing import cast

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from pydicom import Dataset

from fedward_client.data.decoded import Unusable

_BLACK_CONVERTED = np.array([0, 135, 0])
"""What black becomes where RGB values are converted as if they were YCbCr."""


def decode_rle(frame: bytes, dataset: Dataset) -> tuple[np.ndarray, str]:
    """For unsigned bytes. Each sample is a segment in TIFF's PackBits (PS3.5 annex G)."""
    count, *offsets = struct.unpack_from("<16L", frame)
    if count != dataset.SamplesPerPixel:
        raise Unusable("damaged: a frame does not hold the samples that its header states")
    # As one long line, since some scanners let a run cross from one row into the next.
    line = (dataset.Rows * dataset.Columns, 1)
    planes = [
        Image.frombytes("L", line, frame[start:end], "packbits", "L")
        for start, end in pairwise([*offsets[:count], len(frame)])
    ]
    values = np.dstack([np.asarray(plane) for plane in planes]).reshape(
        dataset.Rows, dataset.Columns, count
    )
    return values[..., 0] if count == 1 else values, dataset.PhotometricInterpretation


def decode_jpeg(frame: bytes, dataset: Dataset) -> tuple[np.ndarray, str]:
    values, photometric = (_twelve_bits if dataset.BitsStored > 8 else _eight_bits)(frame, dataset)
    if values.shape[:2] != (dataset.Rows, dataset.Columns):
        raise Unusable("damaged: a frame is not of the size that its header states")
    return values, photometric


def _eight_bits(frame: bytes, dataset: Dataset) -> tuple[np.ndarray, str]:
    image = cast(JpegImageFile, Image.open(io.BytesIO(frame), formats=("JPEG",)))
    stated = str(dataset.PhotometricInterpretation)
    if image.mode == "L":
        return np.asarray(image), stated if dataset.SamplesPerPixel == 1 else "MONOCHROME2"
    named_rgb = bytes(layer[0] for layer in image.layer).upper() == b"RGB"
    subsampled = image.layer[0][1:3] != (1, 1)
    # What the frame says of itself comes first, since headers are often wrong about it.
    if image.info.get("adobe_transform") == 0 and "jfif" not in image.info:
        return np.asarray(image), "RGB" if named_rgb else stated
    marked = named_rgb or subsampled or image.info.keys() & {"jfif", "adobe_transform"}
    if stated == "RGB" and not marked:
        # libjpeg takes an unmarked frame for YCbCr; asking for that leaves the values alone.
        image.draft("YCbCr", image.size)
    values = np.asarray(image)
    if np.mean(abs(values[::4, ::4] - _BLACK_CONVERTED).max(axis=2) <= 4) > 0.08:
        image = cast(JpegImageFile, Image.open(io.BytesIO(frame), formats=("JPEG",)))
        image.draft("YCbCr", image.size)
        values = np.asarray(image)
    return values, "RGB"


def _twelve_bits(frame: bytes, dataset: Dataset) -> tuple[np.ndarray, str]:
    import av

    codec = av.CodecContext.create("mjpeg", "r")
    codec.options = {"err_detect": "explode"}
    (decoded,) = codec.decode(av.Packet(frame))
    # FFmpeg puts the 12 bits at the top of 16.
    return np.asarray(decoded.to_ndarray(), np.uint16) >> 4, dataset.PhotometricInterpretation
