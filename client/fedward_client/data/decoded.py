"""What reading one file gives. Light to import, as both sides of the worker's pipe need it."""

from typing import NamedTuple

from fedward_core.records import NumerousRecord, Record

FORMAT = 4
"""Raise this with any change to decoding or preparation, so that caches are filled again."""

EXPORT_AGAIN = "Export it again as DICOM, PNG, JPEG, TIFF, BMP, NIfTI, MP4 or AVI."
BLANK = "blank: nearly constant as a viewer would show it"
DRAWING = "a mask, a logo or a drawing of a few flat levels"
DOCUMENT = "a form or a page of text"


class Box(NamedTuple):
    """A rectangle in pixels; `x1` and `y1` are exclusive."""

    x0: float
    y0: float
    x1: float
    y1: float


class Header(NumerousRecord):
    """The DICOM fields that tie a file to a sheet and a scanner. Empty for other formats."""

    patient: str = ""
    accession: str = ""
    study_uid: str = ""
    modality: str = ""
    device: str = ""
    software: str = ""
    placeholder: str = ""
    """What stands in PatientID, if that is no id."""
    issuer: str = ""
    """Of the patient's id."""
    birth_date: str = ""
    study_date: str = ""
    laterality: str = ""
    body_part: str = ""
    instance_uid: str = ""


class Geometry(NumerousRecord):
    """Where the part `crop` of a `width` by `height` image lies in the prepared square."""

    width: int
    height: int
    crop: Box
    placed: Box
    mm_per_pixel: tuple[float, float] | None = None
    """Across and down the original, where DICOM gives them."""

    def carry(self, box: Box) -> Box | None:
        """The box in prepared pixels, cut to the crop, or None if the crop holds none of it."""
        return _moved(box, self.crop, self.placed)

    def carry_back(self, box: Box) -> Box | None:
        """The box in the original's pixels, or None if it lies wholly in the padding."""
        return _moved(box, self.placed, self.crop)


def _moved(box: Box, source: Box, target: Box) -> Box | None:
    x0, x1 = (max(box.x0, source.x0), min(box.x1, source.x1))
    y0, y1 = (max(box.y0, source.y0), min(box.y1, source.y1))
    if x0 >= x1 or y0 >= y1:
        return None
    across = (target.x1 - target.x0) / (source.x1 - source.x0)
    down = (target.y1 - target.y0) / (source.y1 - source.y0)
    return Box(
        target.x0 + (x0 - source.x0) * across,
        target.y0 + (y0 - source.y0) * down,
        target.x0 + (x1 - source.x0) * across,
        target.y0 + (y1 - source.y0) * down,
    )


class DecodedImage(NumerousRecord):
    """A prepared image or clip. Its pixels lie in the cache under `key`."""

    key: str
    header: Header
    geometry: Geometry
    shape: tuple[int, int, int, int]
    """Frames, rows, columns and channels as cached: a grey image has one channel."""
    stored_frames: int
    frame_numbers: tuple[int, ...] = ()
    """Where in the file each cached frame is, counting from 0."""
    pixel_hash: str
    fingerprint: str
    source: str = ""
    """SHA-256 of the file, which stays the same whatever a study's image size.

    An outline has that of the image which it lies on, so that the two are erased together.
    """
    overlays: tuple[str, ...] = ()
    """The kinds of overlay that were found in it, and from format 2 on taken out."""
    looks_like: str = ""
    """What it is instead of an examination, such as a mask or a form."""


class OutlineRequest(Record):
    """Asks for a mask file to be put through the crop and scaling of the image that it is of."""

    image: DecodedImage
    frame: int | None
    """The clip's frame that the outline is wanted for. None if the sheet names no frame."""
    structures: tuple[str, ...]
    """With fewer than two, every value but 0 is structure 1."""

    @property
    def shown_frame(self) -> int:
        """The frame that stands for the image, counting from 0."""
        sampled = self.image.frame_numbers
        return sampled[len(sampled) // 2] if self.frame is None else self.frame


class DecodeFailure(Record):
    """Why a file gives no image."""

    reason: str
    remedy: str = EXPORT_AGAIN
    header: Header = Header()
    harmless: bool = False
    """The file never was an image, like a report or `Thumbs.db`, so nothing is lost with it."""
    lasting: bool = True
    """False where another try might work, as after a network share's hiccup."""


CHECK_ACCESS = "Check that it is there and that this user may read it."

WITHDRAWN = DecodeFailure(reason="withdrawn by the patient", remedy="", harmless=True)

MASK = DecodeFailure(reason="a mask that the sheet names", remedy="", harmless=True)

Reading = DecodedImage | DecodeFailure


class Unusable(Exception):
    """Raised by a decoder; the message completes "skipped because it is ..."."""

    def __init__(self, reason: str, *, harmless: bool = False, remedy: str = EXPORT_AGAIN) -> None:
        super().__init__(reason)
        self.harmless = harmless
        self.remedy = remedy

    def failure(self, header: Header | None = None) -> DecodeFailure:
        return DecodeFailure(
            reason=str(self), remedy=self.remedy, header=header or Header(), harmless=self.harmless
        )
