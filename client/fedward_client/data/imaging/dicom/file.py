"""DICOM stills and cine loops. Only the header and the wanted frames are ever read."""

import io
import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO, cast

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import generate_fragments, get_frame, parse_basic_offsets, parse_fragments
from pydicom.multival import MultiValue
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import as_pixel_options, get_expected_length

from fedward_client.data.decoded import Box, Header, Unusable
from fedward_client.data.imaging.dicom.codecs import decode_jpeg, decode_rle
from fedward_client.data.imaging.dicom.display import Display, frame_settings
from fedward_client.data.imaging.source import Source, check_size, checked_aspect, plausible_mm
from fedward_client.data.labels.placeholders import real_id

_PIXEL_DATA = (0x7FE0, 0x0010)
_TWO_DIMENSIONAL = 1
"""The Region Spatial Format of a scan, as against M-mode or a spectrum (PS3.3 C.8.5.5.1.1)."""
_CENTIMETRES = 3
"""A region's Physical Units (PS3.3 C.8.5.5.1.15)."""
_JPEG_XL = tuple(f"1.2.840.10008.1.2.4.{number}" for number in (110, 111, 112))
_FRAME_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff")
"""How a JPEG or JPEG-LS frame begins, and a JPEG 2000 one."""
_ROUNDED_SPACING = 0.02
_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)


class Dicom:
    """A file whose header has been read, so that even a damaged image can be tied to its row."""

    def __init__(self, file: BinaryIO, legacy: bool = False) -> None:
        self._legacy, self._partial_range = legacy, False
        self._display: Display | None = None
        if file.read(4) != b"DICM":
            file.seek(0)
        self._dataset = dataset = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        self._syntax = uid.UID(dataset.file_meta.get("TransferSyntaxUID") or _syntax_of(dataset))
        dataset.file_meta.TransferSyntaxUID = self._syntax
        deflated = self._syntax == uid.DeflatedExplicitVRLittleEndian
        self._file = cast(BinaryIO, dataset.buffer) if deflated else file
        stated = self._text("PatientID")
        patient = "" if stated == "0" else real_id(stated)  # No scanner numbers patients from 0.
        self.header = Header(
            patient=patient,
            placeholder="" if patient else stated,
            accession=real_id(self._text("AccessionNumber")),
            study_uid=self._text("StudyInstanceUID"),
            modality=self._text("Modality"),
            device=f"{self._text('Manufacturer')} {self._text('ManufacturerModelName')}".strip(),
            software=self._text("SoftwareVersions"),
            issuer=self._text("IssuerOfPatientID"),
            birth_date=self._text("PatientBirthDate"),
            study_date=self._text("StudyDate"),
            laterality=self._text("ImageLaterality") or self._text("Laterality"),
            instance_uid=self._text("SOPInstanceUID"),
            body_part=self._text("BodyPartExamined"),
        )

    def source(self) -> Source:
        dataset = self._dataset
        if dataset.get("Modality") == "SEG":
            raise Unusable("a DICOM segmentation, which is a mask", harmless=True)
        self._enter_pixel_data()
        check_size(dataset.Columns, dataset.Rows)
        self._mend_header()
        frame_count = int(dataset.get("NumberOfFrames") or 1)
        check_size(dataset.Columns, dataset.Rows, frame_count)
        self._check_complete(frame_count)
        if self._syntax in uid.MPEGTransferSyntaxes:
            from fedward_client.data.imaging.video import open_video

            parse_basic_offsets(self._file)
            stream = io.BytesIO()
            stream.writelines(generate_fragments(self._file))
            source = open_video(stream, frame_count)
        else:
            source = Source(frame_count, self._frames)
        spacing = _mm_per_pixel(dataset)
        aspect = _pixel_aspect(dataset) or source.pixel_aspect
        if aspect == 1 and spacing and abs(spacing[1] / spacing[0] - 1) > _ROUNDED_SPACING:
            aspect = checked_aspect(spacing[1], spacing[0])
        return replace(
            source,
            pixel_aspect=aspect,
            region=_scan_region(dataset),
            mm_per_pixel=spacing,
            is_document=self._text("ConversionType") == "SD",
        )

    def _text(self, keyword: str) -> str:
        value = self._dataset.get(keyword) or ""
        parts = value if isinstance(value, MultiValue) else [value]
        return " ".join(str(part).strip() for part in parts).strip()[:200]

    def _enter_pixel_data(self) -> None:
        """Step over the element's tag and length, where `dcmread` stopped."""
        if self._syntax in _JPEG_XL:
            remedy = "Have the archive send it uncompressed, or as JPEG-LS or JPEG 2000."
            raise Unusable("compressed as JPEG XL, which fedward does not read", remedy=remedy)
        if not self._syntax.is_transfer_syntax:
            raise Unusable(f"compressed in a private transfer syntax ({self._syntax})")
        element = self._file.read(8)
        if len(element) < 8:
            raise self._why_no_pixels()
        order = "<" if self._syntax.is_little_endian else ">"
        if struct.unpack(f"{order}HH", element[:4]) != _PIXEL_DATA:
            raise Unusable("a DICOM map of measured values, not an image")
        # Some writers use implicit VR whatever the transfer syntax says.
        self._vr = element[4:6].decode("latin-1")
        length = self._file.read(4) if self._vr in ("OB", "OW", "UN") else element[4:]
        (self._length,) = struct.unpack(f"{order}L", length)
        self._start = self._file.tell()

    def _why_no_pixels(self) -> Unusable:
        dataset = self._dataset
        kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
        if kind == uid.MediaStorageDirectoryStorage:
            return Unusable("a DICOMDIR index, not an image", harmless=True)
        if "Rows" in dataset or (kind and "Image" in kind.name):
            return Unusable("a DICOM image with no pixel data: truncated, or exported without it")
        if kind and kind.name != kind:
            what = kind.name.removesuffix(" Storage")
            return Unusable(f"a DICOM {what} object, not an image", harmless=True)
        return Unusable("a DICOM file with no pixel data")

    def _mend_header(self) -> None:
        """Put right what the pixel data shows to be misstated: subsampling, or how many frames."""
        dataset, file = self._dataset, self._file
        stated = int(dataset.get("NumberOfFrames") or 0)
        if not self._syntax.is_encapsulated:
            photometric = str(dataset.PhotometricInterpretation)
            if photometric.endswith("_422"):
                full = 3 * dataset.Rows * dataset.Columns * dataset.BitsAllocated // 8
                unpacked = self._length >= full * stated if stated else self._length % full < 2
                # pydicom unpacks only this one, and the two differ only in their range.
                dataset.PhotometricInterpretation = "YBR_FULL" if unpacked else "YBR_FULL_422"
                self._partial_range = "PARTIAL" in photometric
            if not stated:
                dataset.NumberOfFrames = 1
                count, rest = divmod(self._length, get_expected_length(dataset))
                if count > 1 and rest < 2 and self._rows_line_up():
                    dataset.NumberOfFrames = count
        elif not stated and self._syntax not in uid.MPEGTransferSyntaxes:
            parse_basic_offsets(file)
            count, offsets = parse_fragments(file)
            if self._syntax != uid.RLELossless:
                count = sum(self._bytes_at(offset + 8, 3) in _FRAME_STARTS for offset in offsets)
            dataset.NumberOfFrames = max(1, count)
        file.seek(self._start)

    def _bytes_at(self, offset: int, count: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(count)

    def _rows_line_up(self) -> bool:
        """Whether a row is as long as the header says: then it is most like the one below it."""
        dataset = self._dataset
        row = get_expected_length(dataset) // int(dataset.NumberOfFrames or 1) // dataset.Rows
        middle = self._bytes_at(self._start + dataset.Rows // 2 * row, 16 * row)
        values = np.frombuffer(middle, np.uint8).astype(np.int16)
        compared = min(len(values) // 2, 2**14)
        lags = range(row // 2, min(4 * row, len(values) - compared) + 1)
        unlike = {lag: abs(values[:compared] - values[lag : lag + compared]).sum() for lag in lags}
        return row in unlike and bool(unlike[row] <= 1.2 * min(unlike.values()))

    def _check_complete(self, frame_count: int) -> None:
        """Sampling would not notice a file that was cut off after the last sampled frame."""
        file = self._file
        if self._syntax.is_encapsulated:
            parse_basic_offsets(file)
            count, offsets = parse_fragments(file)
            if not count or (count < frame_count and self._syntax not in uid.MPEGTransferSyntaxes):
                raise Unusable(f"truncated: it holds {count} of {frame_count} frames")
            file.seek(offsets[-1] + 4)
            end = offsets[-1] + 8 + int.from_bytes(file.read(4), "little")
        else:
            expected = get_expected_length(self._dataset)
            excess = self._length - expected
            # More than a row too many is padding, or else the stated size is wrong and would shear.
            if excess < 0 or (
                excess > self._dataset.Columns
                and not (
                    len(set(self._bytes_at(self._start + expected, min(excess, 2**20)))) == 1
                    and self._rows_line_up()
                )
            ):
                raise Unusable(
                    f"damaged: it has {self._length} bytes of pixels where its header needs "
                    f"{expected}"
                )
            end = self._start + expected
        file.seek(0, os.SEEK_END)
        if file.tell() < end:
            raise Unusable("truncated: its pixel data ends early")
        file.seek(self._start)

    def _frames(self, indices: Sequence[int]) -> Iterator[Image.Image]:
        decoded = {}
        if indices and not self._display:
            middle = indices[len(indices) // 2]
            decoded[middle] = self._decode(middle)
            self._display = Display(self._dataset, decoded[middle][0], middle, self._legacy)
        for index in indices:
            values, photometric = decoded.get(index) or self._decode(index)
            assert self._display
            yield self._display.shown(
                values, "YBR_PARTIAL" if self._partial_range else photometric, index
            )

    def _decode(self, index: int) -> tuple[np.ndarray, str]:
        """A frame's stored values, and the colour space that the decoder left them in."""
        self._file.seek(self._start)
        options: dict[str, Any] = as_pixel_options(
            self._dataset, pixel_keyword="PixelData", pixel_vr=self._vr
        )
        options.setdefault("planar_configuration", 0)
        dataset = self._dataset
        is_byte_rle = (
            self._syntax == uid.RLELossless and dataset.BitsStored == 8 == dataset.BitsAllocated
        )
        if self._syntax in _JPEG or (is_byte_rle and not dataset.PixelRepresentation):
            frame = get_frame(self._file, index, number_of_frames=options["number_of_frames"])
            return (decode_rle if is_byte_rle else decode_jpeg)(frame, dataset)
        try:
            decoder = get_decoder(self._syntax)
        except NotImplementedError as error:
            raise Unusable(f"in a transfer syntax not read here: {self._syntax.name}") from error
        values, found = decoder.as_array(self._file, index=index, raw=True, **options)
        return values, str(found["photometric_interpretation"])


def _syntax_of(dataset: pydicom.Dataset) -> uid.UID:
    """For a file with no meta group, the encoding that pydicom found it in."""
    implicit, little = dataset.original_encoding
    if implicit:
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian


def _pixel_aspect(dataset: pydicom.Dataset) -> float | None:
    spacings = (frame_settings(dataset, 0).get("PixelSpacing"), dataset.get("ImagerPixelSpacing"))
    for pair in (dataset.get("PixelAspectRatio"), *spacings):
        if isinstance(pair, MultiValue) and len(pair) == 2 and all(pair):
            return checked_aspect(float(pair[0]), float(pair[1]))
    return None


def _mm_per_pixel(dataset: pydicom.Dataset) -> tuple[float, float] | None:
    """None unless one scale holds for the whole scan, since a wrong size is worse than none."""
    regions = _scans(dataset)
    if regions and not _scan_region(dataset):
        return None
    try:
        scales = {
            (10 * abs(float(each.PhysicalDeltaX)), 10 * abs(float(each.PhysicalDeltaY)))
            for each in regions
            if each.PhysicalUnitsXDirection == _CENTIMETRES == each.PhysicalUnitsYDirection
        }
        if not scales:
            down, across = frame_settings(dataset, 0).get("PixelSpacing") or (0, 0)
            scales = {(float(across), float(down))}
        (scale,) = scales
    except (AttributeError, TypeError, ValueError):
        return None
    return plausible_mm(*scale)


def _scans(dataset: pydicom.Dataset) -> list[pydicom.Dataset]:
    return [
        region
        for region in dataset.get("SequenceOfUltrasoundRegions") or ()
        if region.get("RegionSpatialFormat", _TWO_DIMENSIONAL) == _TWO_DIMENSIONAL
    ]


def _scan_region(dataset: pydicom.Dataset) -> Box | None:
    """The rectangle around every two-dimensional region that the scanner lists."""
    corners = [
        [region.get(f"RegionLocation{name}") or 0 for name in ("MinX0", "MinY0", "MaxX1", "MaxY1")]
        for region in _scans(dataset)
    ]
    if not corners:
        return None
    x0, y0, _, _ = np.min(corners, axis=0).tolist()
    _, _, x1, y1 = np.max(corners, axis=0).tolist()
    # An archive that resizes an image leaves the regions as they were; they then overshoot.
    if not (0 <= x0 < x1 <= dataset.Columns and 0 <= y0 < y1 <= dataset.Rows):
        return None
    return Box(x0, y0, min(x1 + 1, dataset.Columns), min(y1 + 1, dataset.Rows))
