"""What reading one file gives. Light to import, as both sides of the worker's pipe need it."""

from typing import NamedTuple

from fedward_core.records import Record

FORMAT = 2
"""Raise this with any change to decoding or preparation, so that caches are filled again."""


class Box(NamedTuple):
    """A rectangle in pixels; `x1` and `y1` are exclusive."""

    x0: float
    y0: float
    x1: float
    y1: float


class Header(Record):
    """The DICOM fields that tie a file to a sheet and a scanner. Empty for other formats."""

    patient: str = ""
    accession: str = ""
    study_uid: str = ""
    modality: str = ""
    device: str = ""
    software: str = ""


class Geometry(Record):
    """Where the part `crop` of a `width` by `height` picture lies in the prepared square."""

    width: int
    height: int
    crop: Box
    placed: Box

    def carry(self, box: Box) -> Box | None:
        """The box in prepared pixels, cut to the crop, or None if the crop holds none of it."""
        crop, placed = self.crop, self.placed
        x0, x1 = (max(box.x0, crop.x0), min(box.x1, crop.x1))
        y0, y1 = (max(box.y0, crop.y0), min(box.y1, crop.y1))
        if x0 >= x1 or y0 >= y1:
            return None
        across = (placed.x1 - placed.x0) / (crop.x1 - crop.x0)
        down = (placed.y1 - placed.y0) / (crop.y1 - crop.y0)
        return Box(
            placed.x0 + (x0 - crop.x0) * across,
            placed.y0 + (y0 - crop.y0) * down,
            placed.x0 + (x1 - crop.x0) * across,
            placed.y0 + (y1 - crop.y0) * down,
        )


class Picture(Record):
    """A prepared image or clip. Its pixels lie in the cache under `key`."""

    key: str
    header: Header
    geometry: Geometry
    shape: tuple[int, int, int, int]
    """Frames, rows, columns and channels as cached: a grey picture has one channel."""
    stored_frames: int
    pixel_hash: str
    fingerprint: str
    source: str = ""
    """SHA-256 of the file, which stays the same whatever a study's image size."""


class Refusal(Record):
    """Why a file gives no picture."""

    reason: str
    remedy: str = "Export it again as DICOM, PNG, JPEG, TIFF, BMP, MP4 or AVI."
    header: Header = Header()
    harmless: bool = False
    """The file never was a picture, like a report or `Thumbs.db`, so nothing is lost with it."""
    lasting: bool = True
    """False where another try might work, as after a network share's hiccup."""


CHECK_ACCESS = "Check that it is there and that this user may read it."

WITHDRAWN = Refusal(reason="withdrawn by the patient", remedy="", harmless=True)

Reading = Picture | Refusal


class Unusable(Exception):
    """Raised by a decoder; the message completes "skipped because it is ..."."""

    def __init__(self, reason: str, *, harmless: bool = False) -> None:
        super().__init__(reason)
        self.harmless = harmless
