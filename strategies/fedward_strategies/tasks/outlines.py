"""Predicted outlines against true ones, and the margin that conformal risk control gives.

A pixel's score is minus its logit, and the margin is every pixel whose score is within a threshold.
Each patient weighs one, spread evenly over their images that show the structure and then over its
pixels. The least threshold that holds `confidence * (patients + 1)` of that weight is the one of
Angelopoulos et al. (ICLR 2024), so a new patient's margin holds that share on average.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedward_core.arrays import Flags, Floats, Integers, Pixels
from fedward_core.study.config import Study
from fedward_core.study.release import Thresholds
from fedward_strategies.statistics.conformal import SCORE_EDGES, limits_of
from fedward_strategies.statistics.histograms import BINS, UNIT, patient_weights
from fedward_strategies.tasks.scored import (
    COVERAGE,
    REFERRAL,
    Key,
    Scored,
    Shares,
)

Maps = NDArray[np.float32]
"""Logits, (..., structures, rows, columns)."""

MIN_DICE = 0.5
"""A model that outlines no structure better than this is unfit."""


def label_map(maps: Maps) -> Pixels:
    """(..., rows, columns) 0 is background, and k the likeliest structure, counting from 1."""
    return np.asarray((maps.argmax(axis=-3) + 1) * (maps.max(axis=-3) > 0), np.uint8)


def margin_limits(thresholds: Thresholds) -> Floats:
    """The largest score in each structure's margin, which is never smaller than its outline."""
    return np.maximum(limits_of(thresholds), 0)


def undecided(peaks: Floats, thresholds: Thresholds) -> Flags:
    """(n, structures) Where a structure has a margin but no outline, from its highest logit."""
    return (peaks <= 0) & (-peaks <= limits_of(thresholds))


def dice(drawn: Flags, true: Flags) -> float:
    return 2 * int((drawn & true).sum()) / int(drawn.sum() + true.sum())


def boundary_distance(drawn: Flags, true: Flags) -> float:
    """The mean distance in pixels from each outline's boundary to the other's."""
    from scipy.ndimage import binary_erosion, distance_transform_edt

    first, second = (each & ~binary_erosion(each) for each in (drawn, true))
    gaps = [distance_transform_edt(~a)[b] for a, b in ((first, second), (second, first))]
    return float(np.concatenate(gaps).mean())


@dataclass(frozen=True)
class ScoredOutlines(Scored):
    """A row for each outlined image, and then a column for each structure."""

    study: Study
    patients: Integers
    true_area: Integers
    drawn_area: Integers
    dice: Floats
    distance: Floats
    """In prepared pixels. Not a number unless the structure is both present and drawn."""
    true_pixels: NDArray[np.uint32]
    all_pixels: NDArray[np.uint32]
    """(n, structures, BINS + 1) How many pixels have a score in the first so many bins."""

    @classmethod
    def of(cls, study: Study, pairs: Iterable[tuple[Maps, Pixels]], patients: Integers) -> Self:
        """`pairs` has each image's logits and its true label map."""
        shape = (len(patients), len(study.classes))
        true_area, drawn_area = np.zeros((2, *shape), np.int64)
        overlap, distance = np.zeros(shape), np.full(shape, np.nan)
        true_pixels, all_pixels = np.zeros((2, *shape, BINS + 1), np.uint32)
        for row, (maps, truth) in enumerate(pairs):
            labels = label_map(maps)
            for column, places in enumerate(np.searchsorted(SCORE_EDGES, -maps)):
                at, ours, true = (row, column), labels == column + 1, truth == column + 1
                true_area[at], drawn_area[at] = true.sum(), ours.sum()
                true_pixels[at][1:] = np.bincount(places[true], minlength=BINS).cumsum()
                all_pixels[at][1:] = np.bincount(places.ravel(), minlength=BINS).cumsum()
                if true_area[at] and drawn_area[at]:
                    overlap[at], distance[at] = dice(ours, true), boundary_distance(ours, true)
        areas = true_area, drawn_area
        return cls(study, patients, *areas, overlap, distance, true_pixels, all_pixels)

    @property
    def present(self) -> Flags:
        return self.true_area > 0

    @property
    def drawn(self) -> Flags:
        return self.drawn_area > 0

    def among(self, rows: Flags) -> Self:
        arrays = {each.name: getattr(self, each.name)[rows] for each in fields(self)[1:]}
        return replace(self, **arrays)

    def histograms(self) -> Floats:
        rows = []
        for column, shown in enumerate(self.present.T):
            counts = self.true_pixels[shown, column].astype(float)
            weights = patient_weights(self.patients[shown])
            # Rounding down can only raise a threshold.
            reached = np.floor(UNIT * weights @ (counts / counts[:, -1:]) + 1e-3)
            rows.append(np.append(np.diff(reached), round(weights.sum())))
        return np.array(rows)

    def within_margin(self, thresholds: Thresholds) -> tuple[Floats, Floats]:
        """(n, structures) The margin's share of the structure, and its size as a multiple."""
        bins = np.searchsorted(np.append(SCORE_EDGES, np.inf), margin_limits(thresholds), "right")
        at = np.s_[:, np.arange(len(thresholds)), bins]
        sizes = np.maximum(self.true_area, 1)
        return self.true_pixels[at] / sizes, self.all_pixels[at] / sizes

    def shares(self, thresholds: Thresholds, doubtful: Flags) -> dict[Key, Shares]:
        held, size = self.within_margin(thresholds)
        referred = doubtful | ((size > 0) & ~self.drawn).any(axis=1)
        found = {
            COVERAGE: Shares(held[self.present], self.patients[self.present.nonzero()[0]]),
            REFERRAL: Shares(referred, self.patients),
        }
        for column, name in enumerate(self.study.classes):
            shown = self.present[:, column]
            having, lacking = self.patients[shown], self.patients[~shown]
            found["dice", name] = Shares(self.dice[shown, column], having)
            found["coverage", name] = Shares(held[shown, column], having)
            found["false_outlines", name] = Shares(self.drawn[~shown, column], lacking)
        return found

    def skill(self) -> Floats:
        columns = zip(self.dice.T, self.present.T, strict=True)
        return np.array([*(Shares(d[s], self.patients[s]).tally() for d, s in columns), (0, 0)])

    @staticmethod
    def keys(study: Study) -> list[Key]:
        measures = ("dice", "coverage", "false_outlines")
        return [COVERAGE, REFERRAL, *((each, name) for each in measures for name in study.classes)]

    @staticmethod
    def lack_of_skill(calibration: Floats, test: Floats, noise: float, study: Study) -> list[str]:
        both = (calibration + test).clip(0).tolist()[:-1]
        # A structure that hardly anyone has shows only noise.
        found = [good / max(good + bad, 1 + 6 * noise) for good, bad in both]
        if (best := max(found)) >= MIN_DICE:
            return []
        return [
            f"The model's outlines overlap the true ones too little: its "
            f"{'best ' * (len(found) > 1)}Dice, for {study.classes[found.index(best)]}, is "
            f"{best:.2f}, and {MIN_DICE} is needed."
        ]
