"""The kinds of image that a study can be about, and how each is treated."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal


@dataclass(frozen=True)
class Augmentation:
    """The limits of the random changes that training makes to an image."""

    mirror: bool
    degrees: float
    zoom: float = 0.15
    shift: float = 0.06
    gain: float = 0.2
    gamma: float = 0.25
    tint: float = 0.0


@dataclass(frozen=True)
class ModalityTraits:
    """All that general code needs to know of a modality."""

    dicom_codes: tuple[str, ...]
    """The values of DICOM's Modality attribute."""
    crop: Literal["scan", "disc", "none"]
    """The part that the model sees: an ultrasound scan area, a round field of view, or all."""
    in_colour: bool
    """Whether colour can carry a finding, as Doppler flow and a retina's red do."""
    augmentation: Augmentation
    body_parts: tuple[str, ...] = ()
    """Words in DICOM's Body Part Examined that fit. Empty: any part does."""


class Modality(StrEnum):
    """A kind of image, as a study file names it."""

    BREAST_ULTRASOUND = "breast-ultrasound"
    ECHO = "echo"
    FUNDUS = "fundus"
    CHEST_XRAY = "chest-xray"
    ULTRASOUND = "ultrasound"

    @property
    def traits(self) -> ModalityTraits:
        return _TRAITS[self]

    def admits(self, dicom_code: str) -> bool:
        """'Other' and 'secondary capture' may hold any kind of image."""
        return dicom_code.upper() in ("", "OT", "SC", *self.traits.dicom_codes)


# Depth runs down an ultrasound image and shadows follow it, so those turn little. The heart's
# side is a finding in echo and radiographs, so those are never mirrored. Doppler colour encodes
# flow, so only photographs are tinted.
_TISSUE = ModalityTraits(("US",), "scan", False, Augmentation(mirror=True, degrees=10))
_TRAITS = {
    Modality.BREAST_ULTRASOUND: replace(_TISSUE, body_parts=("BREAST", "AXILLA", "CHEST")),
    Modality.ULTRASOUND: _TISSUE,
    Modality.ECHO: ModalityTraits(
        ("US",),
        "scan",
        True,
        Augmentation(mirror=False, degrees=10, zoom=0.1),
        ("HEART", "CHEST", "THORAX", "AORT", "CORONARY", "FET"),
    ),
    Modality.FUNDUS: ModalityTraits(
        ("OP", "XC"),
        "disc",
        True,
        Augmentation(mirror=True, degrees=180, zoom=0.1, shift=0.03, tint=0.08),
        ("EYE", "RETINA", "ORBIT", "HEAD"),
    ),
    Modality.CHEST_XRAY: ModalityTraits(
        ("CR", "DX", "DR", "RG"),
        "none",
        False,
        Augmentation(mirror=False, degrees=7, zoom=0.1, shift=0.04),
        ("CHEST", "THORAX", "LUNG", "RIB", "HEART", "MEDIASTINUM", "WHOLEBODY"),
    ),
}
