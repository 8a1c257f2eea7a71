"""Recognises a file by its first bytes, since PACS exports have no suffixes, or wrong ones."""

import re
import zlib
from contextlib import suppress

from fedward_client.data.decoded import Unusable

DICOM, NIFTI, STILL, VIDEO = "dicom", "nifti", "still", "video"
START_BYTES = 2048

_NIFTI = rb".{344}n\+1\0|.{4}n\+2\0"
_READABLE = (
    # First, because a DICOM preamble may itself be a TIFF header.
    (rb".{128}DICM", DICOM),
    (rb"\x89PNG|\xff\xd8\xff|II[*+]\0|MM\0[*+]|BM.{12}[\x0c-\x7c]\0{3}|GIF8|RIFF.{4}WEBP", STILL),
    (rb"P[1-6]\s+[#\d]|\0\0\0\x0cjP  |\xff\x4f\xff\x51|.{4}ftypavif", STILL),
    (_NIFTI, NIFTI),
    (rb".{4}(ftyp(?!hei|mif|avif)|moov|mdat|wide|free)|RIFF.{4}AVI ", VIDEO),
    # No preamble: the first element is of the file meta group or the identifying group.
    (rb"(DICM)?(\x02\0.\0|\x08\0.\0|\0\x08\0.)([A-Z]{2}|..\0\0)", DICOM),
)
_UNREADABLE_IMAGES = (
    (rb".{4}ftyp", "a HEIC image"),
    (rb"\x1a\x45\xdf\xa3", "a Matroska or WebM video"),
    (rb"\x30\x26\xb2\x75", "a Windows Media video"),
    (rb"\0\0\x01[\xba\xb3]", "an MPEG video"),
    (rb"\xff\x0a|\0\0\0\x0cJXL ", "a JPEG XL image"),
    (rb"NRRD000", "an NRRD image"),
    (rb"ObjectType *= *Image|NDims *=", "a MetaImage (MHA or MHD) file"),
    (rb"\x5c\x01\0\0|\0\0\x01\x5c", "the header of an Analyze or two-file NIfTI image"),
    (rb"\x93NUMPY", "a NumPy array"),
    (rb"MATLAB \d|\x89HDF", "a MATLAB or HDF5 file"),
    (rb"8BPS", "a Photoshop image"),
)
_ARCHIVE = rb"PK\x03\x04|\x1f\x8b|7z\xbc\xaf|Rar!|BZh\d1AY|\xfd7zXZ|.{257}ustar"
UNPACK = "Unpack it, and use the files that it holds."
_DOCUMENTS = (
    (rb"\Z", "an empty file"),
    (rb"%PDF", "a PDF document, not an image"),
    (rb"\xd0\xcf\x11\xe0", "a Windows thumbnail store or an old Office document, not an image"),
)
_IMAGE_SUFFIXES = re.compile(
    r"\.(dcm|dicom|ima|png|jpe?g|jp2|tiff?|bmp|gif|webp|p[bgpn]m|tga|pcx|exr|nii|img|z?raw"
    r"|mp4|mov|avi|flv|ogv|e2e|fd[as]|vol|mvl)",
    re.IGNORECASE,
)
_OFFICE = (".xlsx", ".xlsm", ".docx", ".pptx", ".ods", ".odt", ".jar")
_APPLE_SIDECAR = b"\0\x05\x16\x07"


def recognise(start: bytes, suffix: str) -> str:
    """The format of a file that starts so. The suffix only tells a lost image from clutter."""
    if kind := _first_match(_READABLE, start):
        return kind
    if start.startswith(_APPLE_SIDECAR):
        raise Unusable("a macOS sidecar file, not an image", harmless=True)
    with suppress(zlib.error):
        if re.match(_NIFTI, zlib.decompressobj(wbits=31).decompress(start, 512), re.DOTALL):
            return NIFTI
    if re.match(_ARCHIVE, start, re.DOTALL):
        if suffix.lower() in _OFFICE:
            raise Unusable("an Office document or a program, not an image", harmless=True)
        raise Unusable("an archive, which fedward does not look into", remedy=UNPACK)
    if what := _first_match(_UNREADABLE_IMAGES, start):
        raise Unusable(f"{what}, which fedward does not read")
    raise Unusable(
        _first_match(_DOCUMENTS, start) or "not an image or a clip in a format that fedward reads",
        harmless=not _IMAGE_SUFFIXES.fullmatch(suffix),
    )


def _first_match(table: tuple[tuple[bytes, str], ...], start: bytes) -> str | None:
    return next((name for magic, name in table if re.match(magic, start, re.DOTALL)), None)
