"""Reads a mask, and puts it through the crop and scaling of the image that it is of."""

from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from fedward_client.data.decoded import Geometry, OutlineRequest, Unusable
from fedward_client.data.imaging import formats
from fedward_client.data.imaging.stills import open_image

_LOSSY_NOISE = 32
"""A JPEG mask with nothing brighter than this is empty."""


def read_outline(file: BinaryIO, kind: str, request: OutlineRequest) -> np.ndarray:
    """uint8, of shape (1, image_size, image_size, 1): 0 is background, and k structure k."""
    if kind == formats.STILL:
        values = _still(file, request)
    elif kind == formats.NIFTI:
        from fedward_client.data.imaging.nifti import Nifti

        nifti = Nifti(file)
        values = nifti.values(_frame_in(nifti.frame_count, request))
    elif kind == formats.DICOM:
        from fedward_client.data.imaging.dicom.segmentation import read_segmentation

        values = read_segmentation(file, request)
    else:
        raise Unusable("a video, which does not keep a mask's values")
    geometry = request.image.geometry
    if values.shape != (geometry.height, geometry.width):
        raise Unusable(
            f"{values.shape[1]} by {values.shape[0]} pixels, while its image is "
            f"{geometry.width} by {geometry.height}"
        )
    numbers = _structure_numbers(values, len(request.structures))
    return _carried(numbers, geometry, request.image.shape[1])[None, ..., None]


def _frame_in(mask_frames: int, request: OutlineRequest) -> int:
    """Which of a mask's frames is the wanted one."""
    image = request.image
    if mask_frames == 1:
        if image.stored_frames > 1 and request.frame is None:
            raise Unusable("a single mask of a clip, on a row that names no 'frame'")
        return 0
    if mask_frames != image.stored_frames:
        raise Unusable(f"of {mask_frames} frames, while its image has {image.stored_frames}")
    return request.shown_frame


def _still(file: BinaryIO, request: OutlineRequest) -> np.ndarray:
    stored, frame_count = open_image(file)
    stored.seek(_frame_in(frame_count, request))
    image = ImageOps.exif_transpose(stored)
    several = len(request.structures) > 1
    if image.mode == "1" or image.mode.startswith(("I", "F")) or (several and image.mode == "P"):
        return np.asarray(image)
    colours = np.asarray(image.convert("RGBA"))
    values = np.asarray(colours[..., :3].max(axis=2) * (colours[..., 3] > 0))
    if several and (values != colours[..., :3].min(axis=2))[values > 0].any():
        raise Unusable("in colours, which do not say which structure is which")
    if stored.format in ("JPEG", "MPO"):
        if several:
            raise Unusable("a JPEG, which does not keep the numbers of structures")
        return np.asarray(values > max(values.max() // 2, _LOSSY_NOISE))
    return values


def _structure_numbers(values: np.ndarray, structures: int) -> np.ndarray:
    if structures < 2:
        if values.all() and np.ptp(values.astype(float)):
            raise Unusable("no mask: none of its pixels is 0, the background")
        return np.asarray(values != 0, np.uint8)
    if unknown := np.setdiff1d(values, np.arange(structures + 1)).tolist():
        shown = ", ".join(f"{value:g}" for value in unknown[:5])
        raise Unusable(f"holding the values {shown}, while the structures are 1 to {structures}")
    return values.astype(np.uint8)


def _carried(numbers: np.ndarray, geometry: Geometry, side: int) -> np.ndarray:
    """Each prepared pixel takes the structure that covers most of it."""
    x0, y0, x1, y1 = map(int, geometry.placed)
    present = np.flatnonzero(np.bincount(numbers.ravel()))
    crop = geometry.crop
    box = (crop.x0, crop.y0, min(crop.x1, geometry.width), min(crop.y1, geometry.height))
    shares = [
        Image.fromarray((numbers == number) * np.uint8(255)).resize(
            (x1 - x0, y1 - y0), Image.Resampling.BILINEAR, box
        )
        for number in present
    ]
    outline = np.zeros((side, side), np.uint8)
    outline[y0:y1, x0:x1] = present[np.argmax([np.asarray(each) for each in shares], axis=0)]
    return outline
