"""Tells which files of an export are no examination of the study's kind, and why."""

import re
from collections.abc import Mapping
from statistics import quantiles

from fedward_client.data.decoded import BLANK, DRAWING, DecodedImage, DecodeFailure, Header, Reading
from fedward_core.study.modality import Modality

A_MASK = "a mask, by its name and its flat levels"

_BODY_PARTS = re.compile(
    "ABDO|ANKLE|AORTA|ARM|AXILLA|BLADDER|BRAIN|BREAST|CAROTID|CHEST|CLAVICLE|COCCYX|COLON|ELBOW"
    "|EXTREMITY|EYE|FACE|FEMUR|FETUS|FINGER|FOOT|HAND|HEAD|HEART|HIP|HUMERUS|JAW|KIDNEY|KNEE|LEG"
    "|LIVER|LUNG|NECK|OVARY|PANCREAS|PELVIS|PROSTATE|RETINA|SCAPULA|SCROTUM|SHOULDER|SINUS|SKIN"
    "|SKULL|SPINE|SPLEEN|STOMACH|TESTIS|THIGH|THORAX|THUMB|THYROID|TIBIA|TOE|UTERUS|WRIST"
)
"""From PS3.16 annex L. A hospital's own word, which none of these fits, refuses nothing."""
_MASK_NAME = re.compile(
    r"mask|ground.?truth|segmentation|outline|contour|annotation"
    r"|(?<![a-z])(seg|segs|gt|roi|labels?|tumou?r|lesion)(?![a-z])",
    re.IGNORECASE,
)
_THUMBNAIL_NAME = re.compile(r"thumb|preview|(?<![a-z])(icons?|tn|small)(?![a-z])|@eadir", re.I)
_ANNOTATED_NAME = re.compile(
    r"[ _.-]*(overlay|overlaid|anno|annotated|annotation|marked|outlined|contour)s?(?=\.\w+$)", re.I
)
_MAX_THUMBNAIL_SIDE = 160
_LEAST_DRAWING_SIDE = 48
"""In fewer pixels, a few flat levels may as well be a coarse scan."""


def foreign(header: Header, modality: Modality) -> str:
    """Why the header says that a file is not of the study's kind, or nothing."""
    traits, part = modality.traits, header.body_part.upper()
    if not modality.admits(header.modality):
        return f"of DICOM modality {header.modality}, while the study is of {modality}"
    fits = not traits.body_parts or any(word in part for word in traits.body_parts)
    if not fits and _BODY_PARTS.search(part):
        return f"of the body part {header.body_part}, while the study is of {modality}"
    return ""


def is_named_as_mask(file: str) -> bool:
    return bool(_MASK_NAME.search(file))


def why_irrelevant(file: str, reading: Reading, modality: Modality) -> str:
    """What one file says of itself. Nothing for an examination, or for one that is damaged."""
    if isinstance(reading, DecodeFailure):
        if reading.harmless:
            return reading.reason
        # Where there is nothing to outline, the mask is all black.
        empty_mask = reading.reason == BLANK and not reading.header.modality
        return (
            A_MASK if empty_mask and is_named_as_mask(file) else foreign(reading.header, modality)
        )
    if reading.looks_like == DRAWING:
        if is_named_as_mask(file):
            return A_MASK
        if max(reading.geometry.width, reading.geometry.height) < _LEAST_DRAWING_SIDE:
            return foreign(reading.header, modality)
    return foreign(reading.header, modality) or reading.looks_like


def irrelevant_files(readings: Mapping[str, Reading], modality: Modality) -> dict[str, str]:
    """The files that are no loss if they merely lie in an export, each with the reason."""
    reasons = {file: why_irrelevant(file, reading, modality) for file, reading in readings.items()}
    sides = {
        file: max(reading.geometry.width, reading.geometry.height)
        for file, reading in readings.items()
        if isinstance(reading, DecodedImage) and not reasons[file]
    }
    usual = quantiles(sides.values(), n=4, method="inclusive")[2] if len(sides) > 1 else 0
    for file, side in sides.items():
        tiny = side <= min(_MAX_THUMBNAIL_SIDE, usual / 3)
        if tiny or (side <= 0.7 * usual and _THUMBNAIL_NAME.search(file)):
            reasons[file] = f"a thumbnail: {side} pixels long, among images of {usual:.0f}"
    reasons |= _annotated_copies(sides)
    return {file: reason for file, reason in reasons.items() if reason}


def _annotated_copies(sides: Mapping[str, int]) -> dict[str, str]:
    """As `7_overlay.png` beside `7.jpg`. Its drawing gives the label away, and hides the copy."""
    by_stem = {file.rpartition(".")[0]: file for file in sides}
    stems = {
        file: file[: found.start()] for file in sides if (found := _ANNOTATED_NAME.search(file))
    }
    return {
        file: f"an annotated copy of {by_stem[stem]}, by its name and its size"
        for file, stem in stems.items()
        if stem in by_stem and sides[by_stem[stem]] == sides[file]
    }
