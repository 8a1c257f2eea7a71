"""Which part of a study a patient serves."""

import hashlib
from collections.abc import Set
from enum import StrEnum


class Split(StrEnum):
    """A part of a study's patients. The order runs from training to testing."""

    TRAIN = "train"
    VALIDATION = "validation"
    CALIBRATION = "calibration"
    TEST = "test"


_UPPER_BOUNDS = ((0.2, Split.TEST), (0.4, Split.CALIBRATION), (0.48, Split.VALIDATION))


def split_of(patient: str, seed: int) -> Split:
    """Depends on nothing but the patient and the seed, so adding data moves nobody."""
    position = _position(f"{seed}:{patient}")
    return next((split for bound, split in _UPPER_BOUNDS if position < bound), Split.TRAIN)


def recalibration_splits(patients: Set[str], seed: int) -> dict[str, Split]:
    """A quarter test and the rest calibrate: exactly, as a site may have few new patients."""
    ranked = sorted(patients, key=lambda patient: _position(f"{seed}:{patient}"))
    tested = len(ranked) // 4
    return {p: Split.TEST if n < tested else Split.CALIBRATION for n, p in enumerate(ranked)}


def part_of(patient: str, parts: int) -> int:
    """From 0 to parts - 1, independently of every split."""
    return min(int(_position(f"part:{patient}") * parts), parts - 1)


def _position(text: str) -> float:
    digest = hashlib.sha256(text.encode(errors="surrogateescape")).digest()
    return int.from_bytes(digest[:8]) / 2**64
