"""Puts embeddings on a scale where every direction varies about equally."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedward_core.arrays import Integers
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.release import Scaling
from fedward_strategies.statistics.baselines import SHRINKAGE
from fedward_strategies.statistics.histograms import patient_weights

Embeddings = NDArray[np.float32]


@dataclass(frozen=True)
class Whitening:
    """A linear map under which embeddings vary about equally in every direction."""

    mean: Embeddings
    """(width,)"""
    matrix: Embeddings
    """(width, width)"""

    @classmethod
    def fit(cls, training: Embeddings, patients: Integers, fallback: Scaling) -> Self:
        """From a site's training patients, or the release's scaling if it has too few.

        Never from calibration patients: they would look more ordinary than any new patient.
        """
        if len(np.unique(patients)) < MIN_PATIENTS:
            mean, covariance = np.array(fallback.mean), np.diag(fallback.variance)
        else:
            weights = patient_weights(patients)
            mean = np.average(training, axis=0, weights=weights)
            covariance = np.cov(training, rowvar=False, ddof=0, aweights=weights)
        variances, directions = np.linalg.eigh(covariance)
        shrunk = (1 - SHRINKAGE) * variances + SHRINKAGE * variances.mean() + 1e-12
        return cls(mean.astype(np.float32), (directions / np.sqrt(shrunk)).astype(np.float32))

    def __call__(self, embeddings: Embeddings) -> Embeddings:
        return (embeddings - self.mean) @ self.matrix
