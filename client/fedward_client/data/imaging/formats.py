"""Recognises a file by its first bytes, since PACS exports have no suffixes, or wrong ones."""

import re

from fedward_client.data.decoded import Unusable

DICOM, STILL, VIDEO = "dicom", "still", "video"

_READABLE = (
    # First, because a DICOM preamble may itself be a TIFF header.
    (rb".{128}DICM", DICOM),
    (rb"\x89PNG|\xff\xd8\xff|II[*+]\0|MM\0[*+]|BM.{12}[\x0c-\x7c]\0{3}|GIF8|RIFF.{4}WEBP", STILL),
    (rb".{4}(ftyp(?!hei|mif|avif)|moov|mdat|wide|free)|RIFF.{4}AVI ", VIDEO),
    # No preamble: the first element is of the file meta group or the identifying group.
    (rb"(DICM)?(\x02\0.\0|\x08\0.\0|\0\x08\0.)([A-Z]{2}|..\0\0)", DICOM),
)
_UNREADABLE_PICTURES = (
    (rb".{4}ftyp", "a HEIC or AVIF picture"),
    (rb"\x1a\x45\xdf\xa3", "a Matroska or WebM video"),
    (rb"\x30\x26\xb2\x75", "a Windows Media video"),
    (rb"\0\0\x01[\xba\xb3]", "an MPEG video"),
    (rb"\0\0\0\x0cjP  ", "a JPEG 2000 picture outside DICOM"),
    (rb"PK\x03\x04|\x1f\x8b|7z\xbc\xaf|Rar!", "an archive or an Office document"),
)
_DOCUMENTS = (
    (rb"\Z", "an empty file"),
    (rb"%PDF", "a PDF document, not an image"),
    (rb"\xd0\xcf\x11\xe0", "a Windows thumbnail store or an old Office document, not an image"),
)
_PICTURE_SUFFIXES = re.compile(r"\.(dcm|dicom|png|jpe?g|tiff?|bmp|gif|webp|mp4|mov|avi)", re.I)
_OFFICE = (".xlsx", ".docx", ".pptx", ".ods", ".odt")
_APPLE_SIDECAR = b"\0\x05\x16\x07"


def recognise(start: bytes, suffix: str) -> str:
    """The format of a file that starts so. The suffix only tells a lost picture from clutter."""
    if kind := _first_match(_READABLE, start):
        return kind
    if start.startswith(_APPLE_SIDECAR):
        raise Unusable("a macOS sidecar file, not an image", harmless=True)
    if what := _first_match(_UNREADABLE_PICTURES, start):
        raise Unusable(f"{what}, which fedward does not read", harmless=suffix in _OFFICE)
    raise Unusable(
        _first_match(_DOCUMENTS, start) or "not an image or a clip in a format that fedward reads",
        harmless=not _PICTURE_SUFFIXES.fullmatch(suffix),
    )


def _first_match(table: tuple[tuple[bytes, str], ...], start: bytes) -> str | None:
    return next((name for magic, name in table if re.match(magic, start, re.DOTALL)), None)
