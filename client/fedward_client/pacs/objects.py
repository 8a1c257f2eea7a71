"""What every DICOM object that the service makes has in common."""

from io import BytesIO
from typing import Any

from highdicom.coding_schemes import CodingSchemeIdentificationItem
from highdicom.sr import CodedConcept
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

from fedward_core import VERSION
from fedward_core.files import sha256

MANUFACTURER = "fedward"
SCHEME = "99FEDWARD"
"""A private coding scheme, as its prefix says (PS3.3 8.2)."""

IDENTITY = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
)
"""What names the patient and the study in every object, even if it is empty."""
_OPTIONAL = ("IssuerOfPatientID", "StudyDescription")


def is_ours(header: Dataset) -> bool:
    """A PACS that forwards all it gets will send results back, which must not be answered."""
    return (header.get("Manufacturer"), header.get("ContentQualification")) == (
        MANUFACTURER,
        "RESEARCH",
    )


def new_series(number: int, kind: str) -> dict[str, Any]:
    """Keywords for a highdicom class: one instance in a series of its own, marked as research."""
    return {
        "series_instance_uid": generate_uid(prefix=None),
        "sop_instance_uid": generate_uid(prefix=None),
        "series_number": number,
        "instance_number": 1,
        "series_description": f"RESEARCH ONLY: fedward {kind}",
        "content_qualification": "RESEARCH",
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": MANUFACTURER,
        "software_versions": VERSION,
        "transfer_syntax_uid": ExplicitVRLittleEndian,
        "specific_character_set": "ISO_IR 192",
    }


def own_schemes() -> list[CodingSchemeIdentificationItem]:
    return [CodingSchemeIdentificationItem(SCHEME, name="fedward")]


def concept(meaning: str, value: str | None = None) -> CodedConcept:
    """A code of the private scheme. Without a `value`, the same meaning always gets the same."""
    return CodedConcept(value or sha256(meaning.encode())[:16], SCHEME, long_string(meaning))


def long_string(text: str) -> str:
    """As the value representation LO holds it: 64 bytes, without backslashes or line breaks."""
    plain = "".join(c if c.isprintable() and c != "\\" else " " for c in text)
    return plain.encode()[:64].decode(errors="ignore")


def encode(result: Dataset, source: Dataset) -> bytes:
    """The file, with the patient and study exactly as `source` has them, so that it joins it.

    They come last because highdicom refuses values that scanners really write, such as sex `U`.
    """
    for keyword in (*IDENTITY, *(each for each in _OPTIONAL if each in source)):
        value = source.get(keyword)
        result.pop(keyword, None)
        # As text, since the source's bytes may be in another character set.
        setattr(result, keyword, str(value) if hasattr(value, "family_name") else value)
    content = BytesIO()
    result.save_as(content, enforce_file_format=True)
    return content.getvalue()
