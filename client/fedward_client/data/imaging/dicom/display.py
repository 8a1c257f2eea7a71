"""Turns a DICOM frame's stored values into what a viewer shows (PS3.3 C.7.6.3 and C.11)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.pixels.processing import apply_color_lut

from fedward_client.data.decoded import Unusable
from fedward_client.data.imaging.levels import (
    full_scale,
    inner_values,
    signed_range,
    to_bytes,
    unsigned_range,
)

_MAX_CLIPPED = 0.75
"""The share of an image that a window may turn black, or white."""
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


@dataclass(frozen=True)
class Display:
    """Shows a file's frames. What depends on their values is decided on one frame, for all."""

    dataset: Dataset
    reference: np.ndarray
    """The stored values of a frame near the middle."""
    reference_index: int
    legacy: bool

    def shown(self, values: np.ndarray, photometric: str, index: int) -> Image.Image:
        if photometric in ("MONOCHROME1", "MONOCHROME2") and values.ndim == 2:
            if values.dtype != np.uint8:
                return Image.fromarray(self._grey(values, photometric, index))
            # Bytes have so few values that it is quicker to work those out than every pixel.
            table = self._grey(np.arange(256), photometric, index)
            return Image.fromarray(values).point(table.tolist())
        if photometric == "PALETTE COLOR":
            if values.dtype != np.uint8:
                return Image.fromarray(_palette(self.dataset).take(values, axis=0))
            # Pillow looks bytes up several times as fast as NumPy.
            indexed = Image.fromarray(values)
            indexed.putpalette(_palette(self.dataset).tobytes())
            return indexed.convert("RGB")
        if values.ndim == 2:
            raise Unusable(f"damaged: it claims to be {photometric} but has one sample a pixel")
        return self._colour(values, photometric)

    def _colour(self, values: np.ndarray, photometric: str) -> Image.Image:
        # The JPEG 2000 decoders undo their own two colour transforms.
        is_rgb = photometric in ("RGB", "YBR_ICT", "YBR_RCT")
        if not is_rgb and not photometric.startswith(("YBR_FULL", "YBR_PARTIAL")):
            raise Unusable(f"in a colour space that fedward does not read: {photometric}")
        if values.dtype != np.uint8:
            values = to_bytes(values, *self._stored_range)
        elif self._looks_rgb is not None:
            is_rgb = self._looks_rgb
        if is_rgb:
            return Image.fromarray(values)
        if photometric.startswith("YBR_PARTIAL"):
            luma, chroma = to_bytes(values[..., :1], 16, 235), to_bytes(values[..., 1:], 16, 240)
            values = np.concatenate([luma, chroma], axis=2)
        size = values.shape[1], values.shape[0]
        return Image.frombytes("YCbCr", size, values.tobytes()).convert("RGB")

    @cached_property
    def _looks_rgb(self) -> bool | None:
        """Converters often change the values and leave the header. Grey and black give it away."""
        first, *others = self.reference[::4, ::4].astype(np.int16).transpose(2, 0, 1)
        telling = abs(first - 128) > 24
        as_rgb, as_ybr = (
            np.mean(telling & (abs(others[0] - grey) <= 3) & (abs(others[1] - grey) <= 3))
            for grey in (first, 128)
        )
        clear = max(as_rgb, as_ybr) > max(0.08, 10 * min(as_rgb, as_ybr))
        return bool(as_rgb > as_ybr) if clear else None

    def _grey(self, values: np.ndarray, photometric: str, index: int) -> np.ndarray:
        dataset = self.dataset
        grey = self._levels(values, index, windowed=self._window_fits)
        if table := dataset.get("PresentationLUTSequence"):
            entries, first, _ = table[0].LUTDescriptor
            places = first + grey * (((entries or 2**16) - 1) / 255)
            shown, white = _look_up(places, table[0], dataset)
            grey = to_bytes(shown, 0, white)
            inverse = photometric == "MONOCHROME1" and not _falls(table[0], dataset)
        else:
            # Radiographs state one inversion twice, as MONOCHROME1 and INVERSE (C.8.11.3.1.2).
            shape = dataset.get("PresentationLUTShape")
            inverse = photometric == "MONOCHROME1" or shape == "INVERSE"
        grey = ~grey if inverse else grey
        return grey if self.legacy else grey * ~self._is_padding(values)

    def _is_padding(self, values: np.ndarray) -> np.ndarray:
        """Pixels outside the detector's field (C.7.5.1.1.2)."""
        ends = [self.dataset.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
        numbers = [
            int.from_bytes(end, "little") if isinstance(end, bytes) else end
            for end in ends
            if end is not None
        ]
        if not numbers:
            return np.zeros(values.shape, bool)
        if self.dataset.PixelRepresentation:  # Implicit VR does not say that they are signed.
            numbers = [number - 2**16 * (number >= 2**15) for number in numbers]
        return np.asarray((values >= min(numbers)) & (values <= max(numbers)))

    @cached_property
    def _field(self) -> np.ndarray:
        """The reference frame's values without its padding."""
        if "PixelPaddingValue" not in self.dataset:
            return self.reference
        inside = self.reference[~self._is_padding(self.reference)]
        return inside if inside.size else self.reference

    @cached_property
    def _stored_range(self) -> tuple[float, float]:
        """The stored values of black and white, where no window applies."""
        dataset, bits = self.dataset, self.dataset.BitsStored
        is_clip = int(dataset.get("NumberOfFrames") or 1) > 1
        values, stated = self.reference if self.legacy else self._field, 2**bits - 1
        if dataset.PixelRepresentation:
            if is_clip and (bits <= 8 or (self.legacy and np.ptp(values / stated) > 1 / 8)):
                return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
            return signed_range(values, self.legacy, least=255)
        if bits <= 8 or str(dataset.PhotometricInterpretation).startswith("YBR"):
            return 0, stated
        as_stated = stated if is_clip or self.reference.ndim == 3 else 0
        return unsigned_range(values, self.legacy, stated=stated, legacy_white=as_stated)

    @cached_property
    def _window_fits(self) -> bool:
        """A window that was written for another bit depth loses nearly all of the image."""
        middle = self.reference_index
        settings = frame_settings(self.dataset, middle)
        if "WindowWidth" not in settings and "VOILUTSequence" not in settings:
            return True
        values = inner_values(self._field)
        with_it, without = (self._levels(values, middle, windowed=each) for each in (True, False))
        spread, whole = (np.ptp(np.percentile(each, [1, 99])) for each in (with_it, without))
        clipped = max(np.mean(with_it == 0), np.mean(with_it == 255))
        return not whole or not (clipped > _MAX_CLIPPED or spread < min(whole / 3, 64))

    def _levels(self, values: np.ndarray, index: int, *, windowed: bool) -> np.ndarray:
        dataset, settings = self.dataset, frame_settings(self.dataset, index)
        black, white = self._stored_range
        if settings.get("ModalityLUTSequence"):
            black = 0
            values, white = _look_up(values, settings.ModalityLUTSequence[0], dataset)
        else:
            slope = _number(settings, "RescaleSlope") or 1
            intercept = _number(settings, "RescaleIntercept") or 0
            values = values.astype(np.float32) * slope + intercept
            black, white = sorted((black * slope + intercept, white * slope + intercept))

        centre, width = _number(settings, "WindowCenter"), _number(settings, "WindowWidth")
        if windowed and settings.get("VOILUTSequence"):
            black = 0
            values, white = _look_up(values, settings.VOILUTSequence[0], dataset)
        elif windowed and centre is not None and width is not None and width > 0:
            function = settings.get("VOILUTFunction") or "LINEAR"
            if function == "SIGMOID":
                return to_bytes(np.tanh(2 * (values - centre) / width), -1, 1)
            black, white = centre - width / 2, centre + width / 2 - (function == "LINEAR")
        return to_bytes(values, black, white)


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
    white = full_scale(table.max())
    white = min(2**bits - 1, white) if table.max() < 2**bits else white
    return table.take(np.rint(values).astype(np.int32) - first, mode="clip"), white


def _falls(item: Dataset, dataset: Dataset) -> bool:
    table = _table(item.LUTData, item.LUTDescriptor[0] or 2**16, dataset)
    return bool(table[-1] < table[0])


def _number(settings: Dataset, keyword: str) -> float | None:
    """The first of the alternatives that an element holds."""
    value = settings.get(keyword)
    if isinstance(value, MultiValue):
        value = value[0]
    return None if value in (None, "") else float(value)
