"""Which part of a study a patient serves."""

import hashlib
from enum import StrEnum


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    CALIBRATION = "calibration"
    TEST = "test"


_UPPER_BOUNDS = ((0.2, Split.TEST), (0.4, Split.CALIBRATION), (0.48, Split.VALIDATION))


def split_of(patient: str, seed: int) -> Split:
    """Depends on nothing but the patient and the seed, so adding data moves nobody."""
    digest = hashlib.sha256(f"{seed}:{patient}".encode(errors="surrogateescape")).digest()
    position = int.from_bytes(digest[:8]) / 2**64
    return next((split for bound, split in _UPPER_BOUNDS if position < bound), Split.TRAIN)
