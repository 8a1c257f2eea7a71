"""What the tests of change compare: one image of each patient, in four views."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from fedward_core.arrays import Floats, Integers
from fedward_strategies.drift.whitening import Embeddings


@dataclass(frozen=True)
class Sample:
    """One row a patient."""

    whitened: Embeddings
    """(n, width)"""
    probabilities: Floats
    """(n, classes)"""
    qualities: Floats
    """(n, measures) Of the pixels themselves, such as brightness."""

    def __len__(self) -> int:
        return len(self.whitened)


class Views(NamedTuple):
    """Each is (reference + new, columns), centred, and made without knowing who is new."""

    appearance: Embeddings
    """The whitened embedding."""
    unusualness: Embeddings
    """The normal score of the rank of the Mahalanobis distance."""
    predictions: Embeddings
    """The class probabilities, each over its standard deviation."""
    quality: Embeddings
    """The qualities, likewise. A model is trained to ignore gain, which may show only here."""


def one_image_a_patient(patients: Integers, random: np.random.Generator) -> Integers:
    """The rows to use.

    Every image would count one patient many times, and a patient's mean would change with the
    number of their images. Either raises false alarms.
    """
    shuffled = random.permutation(len(patients))
    return shuffled[np.unique(patients[shuffled], return_index=True)[1]]


def views_of(reference: Sample, new: Sample) -> Views:
    whitened = np.concatenate([reference.whitened, new.whitened])
    whitened -= whitened.mean(axis=0, dtype=np.float64)
    scores = ndtri(rankdata(np.linalg.norm(whitened, axis=1)) / (len(whitened) + 1))
    chances = np.concatenate([reference.probabilities, new.probabilities])
    qualities = np.concatenate([reference.qualities, new.qualities])
    return Views(whitened, *map(_standard_scores, (scores[:, None], chances, qualities)))


def _standard_scores(columns: Floats) -> Embeddings:
    deviation = columns.std(axis=0)
    # A constant column becomes exactly zero, or its rounding errors would be tested.
    scale = np.where(deviation > 1e-9, deviation, np.inf)
    return np.asarray((columns - columns.mean(axis=0)) / scale, np.float32)
