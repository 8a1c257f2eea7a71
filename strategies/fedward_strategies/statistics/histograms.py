"""Histograms in which every patient weighs one, however many images they have."""

import numpy as np

from fedward_core.arrays import Floats, Integers

BINS = 1024
UNIT = 2**16
"""One patient's weight. Whole numbers sum exactly, in any order and on any machine."""
MAX_DRAWS = 8
"""Of one patient's images in an epoch."""


def grid(edges: Floats) -> Floats:
    """Rounded, because maths libraries differ in the last bit and every party needs one grid."""
    return np.array([float(f"{edge:.6g}") for edge in edges])


def first_of_each_patient(rows: Integers, patients: Integers) -> list[int]:
    """Of these rows, in their order."""
    return list(rows[np.sort(np.unique(patients[rows], return_index=True)[1])].tolist())


def patient_weights(patients: Integers) -> Floats:
    """(n,) Each patient's rows share a weight of one."""
    _, which, images = np.unique(patients, return_inverse=True, return_counts=True)
    return 1 / images[which]


def patient_means(values: Floats, patients: Integers) -> Floats:
    """(patients,) The mean of each one's rows, in the order of their numbers."""
    which = np.unique(patients, return_inverse=True)[1]
    return np.bincount(which, patient_weights(patients) * values).astype(np.float64)


def even_rows(patients: Integers, random: np.random.Generator) -> Integers:
    """The rows of one epoch, with the same number for each patient."""
    _, which, images = np.unique(patients, return_inverse=True, return_counts=True)
    if not len(images) or images.min() == images.max() <= MAX_DRAWS:
        return np.arange(len(patients))
    shuffled = np.lexsort((random.random(len(patients)), which))
    draws = np.arange(min(round(images.mean()), MAX_DRAWS)) % images[:, None]
    return np.asarray(shuffled[(np.cumsum(images) - images)[:, None] + draws].ravel())


def histogram(values: Floats, patients: Integers, edges: Floats) -> Floats:
    """(BINS + 1,) The weight in each right-closed bin, in UNITs, and then the patient count.

    Each patient weighs exactly one UNIT. What does not divide evenly goes to their largest
    value, where it can only raise a threshold.
    """
    _, which, images = np.unique(patients, return_inverse=True, return_counts=True)
    places = np.searchsorted(edges, values)
    highest = np.zeros(len(images), np.int64)
    np.maximum.at(highest, which, places)
    bins = np.bincount(places, UNIT // images[which], BINS)
    bins += np.bincount(highest, UNIT % images, BINS)
    return np.append(bins, len(images)).astype(np.float64)


def first_bin_reaching(bins: Floats, weight: float) -> int:
    """The first bin at which `weight` patients are reached; len(bins) if they never are."""
    # The allowance covers the product's rounding, as in 0.95 * 20, and is far below one unit.
    return int(np.searchsorted(np.cumsum(bins), weight * UNIT - 1e-3))
