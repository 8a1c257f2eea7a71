"""Turns a DICOM frame's stored values into what a viewer shows (PS3.3 C.7.6.3 and C.11)."""

import numpy as np
from PIL import Image
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.pixels.processing import apply_color_lut

from fedward_client.data.decoded import Unusable
from fedward_client.data.imaging.source import to_bytes, white_level

_GROUPS = ("PixelMeasuresSequence", "PixelValueTransformationSequence", "FrameVOILUTSequence")


def frame_settings(dataset: Dataset, index: int) -> Dataset:
    """The image's display settings, overridden by an enhanced image's functional groups."""
    settings = dataset.group_dataset(0x0028)
    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence") or []
    for groups in (*shared, *per_frame[index : index + 1]):
        for name in _GROUPS:
            for item in (groups.get(name) or [])[:1]:
                settings.update(item)
    return settings


def displayed(values: np.ndarray, photometric: str, dataset: Dataset, index: int) -> Image.Image:
    if photometric in ("MONOCHROME1", "MONOCHROME2") and values.ndim == 2:
        settings = frame_settings(dataset, index)
        # Radiographs state one inversion twice, as MONOCHROME1 and as INVERSE (C.8.11.3.1.2).
        inverse = photometric == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
        # Bytes have so few values that it is quicker to work those out than every pixel.
        grey = _grey(np.arange(256) if values.dtype == np.uint8 else values, dataset, settings)
        grey = ~grey if inverse else grey
        return (
            Image.fromarray(values).point(grey.tolist())
            if grey.ndim == 1
            else Image.fromarray(grey)
        )
    if photometric == "PALETTE COLOR":
        if values.dtype != np.uint8:
            return Image.fromarray(_palette(dataset).take(values, axis=0))
        # Pillow looks bytes up several times as fast as NumPy.
        indexed = Image.fromarray(values)
        indexed.putpalette(_palette(dataset).tobytes())
        return indexed.convert("RGB")
    if values.ndim == 2:
        raise Unusable(f"damaged: it claims to be {photometric} but has one sample a pixel")
    if values.dtype != np.uint8:
        values = to_bytes(values, 0, 2**dataset.BitsStored - 1)
    # The JPEG 2000 decoders undo their own two colour transforms.
    if photometric in ("RGB", "YBR_ICT", "YBR_RCT"):
        return Image.fromarray(values)
    if photometric.startswith("YBR_PARTIAL"):
        luma, chroma = to_bytes(values[..., :1], 16, 235), to_bytes(values[..., 1:], 16, 240)
        values = np.concatenate([luma, chroma], axis=2)
    elif not photometric.startswith("YBR_FULL"):
        raise Unusable(f"in a colour space that fedward does not read: {photometric}")
    size = values.shape[1], values.shape[0]
    return Image.frombytes("YCbCr", size, values.tobytes()).convert("RGB")


def _palette(dataset: Dataset) -> np.ndarray:
    """The colour of every stored value, as uint8 of shape (values, 3)."""
    stored = np.arange(2 ** min(dataset.BitsAllocated, 16))
    if "RedPaletteColorLookupTableData" in dataset:
        # pydicom's own look-up wraps round on a long table of bytes, and ignores byte order.
        first = dataset.RedPaletteColorLookupTableDescriptor[1]
        entries = dataset.RedPaletteColorLookupTableDescriptor[0] or 2**16
        channels = [
            _table(dataset[f"{colour}PaletteColorLookupTableData"].value, entries, dataset)
            for colour in ("Red", "Green", "Blue")
        ]
        colours = np.stack(channels, axis=1).take(stored - first, axis=0, mode="clip")
    else:
        colours = apply_color_lut(stored, dataset)[:, :3]
    # Whatever their descriptor says, scanners put 8-bit colours in either byte of a word.
    return np.asarray(colours >> 8 if colours.max() > 255 else colours, np.uint8)


def _table(data: bytes | list[int], entries: int, dataset: Dataset) -> np.ndarray:
    if not isinstance(data, bytes):
        return np.atleast_1d(np.array(data))
    word = "<u2" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
    return np.frombuffer(data, word if len(data) >= 2 * entries else np.uint8, entries)


def _look_up(values: np.ndarray, item: Dataset, dataset: Dataset) -> tuple[np.ndarray, int]:
    """The values through a modality or VOI LUT, and the white of its output."""
    entries, first, bits = item.LUTDescriptor
    table = _table(item.LUTData, entries or 2**16, dataset)
    white = min(2**bits - 1, white_level(table)) if table.max() < 2**bits else white_level(table)
    return table.take(np.rint(values).astype(np.int32) - first, mode="clip"), white


def _grey(values: np.ndarray, dataset: Dataset, settings: Dataset) -> np.ndarray:
    bits = dataset.BitsStored
    is_clip = int(dataset.get("NumberOfFrames") or 1) > 1
    black: float
    white: float
    if dataset.PixelRepresentation == 0:
        # A clip's frames must share one scale, so only a still's is taken from its values.
        black, white = 0, 2**bits - 1 if is_clip else min(2**bits - 1, white_level(values))
    elif is_clip:
        black, white = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    else:
        black, white = int(values.min()), max(int(values.max()), int(values.min()) + 255)

    if settings.get("ModalityLUTSequence"):
        black = 0
        values, white = _look_up(values, settings.ModalityLUTSequence[0], dataset)
    else:
        slope = _number(settings, "RescaleSlope") or 1
        intercept = _number(settings, "RescaleIntercept") or 0
        values = values.astype(np.float32) * slope + intercept
        black, white = sorted((black * slope + intercept, white * slope + intercept))

    centre, width = _number(settings, "WindowCenter"), _number(settings, "WindowWidth")
    if settings.get("VOILUTSequence"):
        black = 0
        values, white = _look_up(values, settings.VOILUTSequence[0], dataset)
    elif centre is not None and width is not None and width > 0:
        function = settings.get("VOILUTFunction") or "LINEAR"
        if function == "SIGMOID":
            return to_bytes(np.tanh(2 * (values - centre) / width), -1, 1)
        black, white = centre - width / 2, centre + width / 2 - (function == "LINEAR")
    return to_bytes(values, black, white)


def _number(settings: Dataset, keyword: str) -> float | None:
    """The first of the alternatives that an element holds."""
    value = settings.get(keyword)
    if isinstance(value, MultiValue):
        value = value[0]
    return None if value in (None, "") else float(value)
