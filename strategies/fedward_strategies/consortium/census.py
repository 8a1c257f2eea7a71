"""A census: the federation's patients of each class, from one noisy sum. No model is involved."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedward_core.protocol.messages import Request
from fedward_core.study.census import Census, CensusRow
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_core.training.weights import Layout
from fedward_strategies.driver import StudyState, SumResult, request_of
from fedward_strategies.secure_sum.fixed_point import statistics_ring
from fedward_strategies.stages.count import COUNT_NOISE
from fedward_strategies.statistics.conformal import patients_needed
from fedward_strategies.statistics.decision import positive_classes
from fedward_strategies.statistics.metrics import wilson
from fedward_strategies.statistics.noise import Contribution, Exact, Privacy
from fedward_strategies.statistics.small_counts import shown_count
from fedward_strategies.statistics.task import task_of

MAX_EPSILON = 1.0
"""A census must leave the sites' budgets for the study."""
NO_MODEL = Layout(tensors=(), embedding_width=0)


def as_census(study: Study) -> Study:
    """The census of the patients whom `study` would use."""
    changes = {
        "name": study.name[:93] + "-census",
        "census": True,
        "sweep": {},
        "epsilon": study.epsilon and min(study.epsilon, MAX_EPSILON),
    }
    return study.model_copy(update=changes)


class _Group(NamedTuple):
    name: str
    target: float | None
    patients: tuple[tuple[int, ...], bool]
    """Classes, and whether the patients have an image with any of them, or one with none."""


def _groups(study: Study) -> Iterator[_Group]:
    yield _Group("All patients", None, ((), False))
    for index, name in enumerate(study.classes):
        yield _Group(name, study.confidence, ((index,), True))
    if positive := tuple(sorted(positive_classes(study))):
        name = f"Positive: {' or '.join(study.positive)}"
        yield _Group(name, study.promised_sensitivity, (positive, True))
        others = tuple(n for n in range(len(study.classes)) if n not in positive)
        negative = (others, True) if task_of(study).exclusive else (positive, False)
        yield _Group("Negative", study.specificity, negative)


class CensusStage:
    """The first sum counts. The second is empty, and hands every site the verified first."""

    name = "census"
    title = "Counting patients"
    discloses = "how many patients of each class there are, and how many would calibrate and test"
    rounds = 2

    def __init__(self, study: Study, privacy: Privacy) -> None:
        self._privacy = privacy
        self._groups = list(_groups(study))
        # Groups of the same patients share a count, or noise would make them differ.
        self._counted = list(dict.fromkeys(group.patients for group in self._groups))
        self.ring = statistics_ring(3 * len(self._counted), fraction_bits=8)
        # A patient is in the total, and may calibrate or test. The sum spends what a test would.
        sensitivity = math.sqrt(2 * len(self._counted))
        self._deviation = privacy.deviation("evaluate", COUNT_NOISE, sensitivity)

    def next(self, state: StudyState) -> Request | None:
        if state.sums_of(self.name):
            return None
        if state.census:
            return request_of(self, state, None, 2, statistics_ring(0))
        return request_of(self, state)

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        if state.census:
            return replace(state, part_losses={self.name: (None, None)})
        noise = self._privacy.in_sum(self._deviation)
        counts = dict(zip(self._counted, total.decoded().reshape(3, -1).T.tolist(), strict=True))
        rows = [self._row(g.name, g.target, noise, *counts[g.patients]) for g in self._groups]
        return replace(state, census=Census(rows=rows, noise=round(noise, 1)))

    def contribution(self, everyone: Labels, cases: dict[Split, Labels]) -> Contribution:
        parts = (everyone, cases[Split.CALIBRATION], cases[Split.TEST])
        return [Exact(np.array([self._counts(each) for each in parts], float), self._deviation)]

    def nothing(self) -> Contribution:
        return [Exact(np.zeros(0), 0)]

    def _counts(self, labels: Labels) -> list[int]:
        groups = (labels.truth[:, list(of)].any(axis=1) == has for of, has in self._counted)
        return [len(np.unique(labels.patients[rows])) for rows in groups]

    def _row(self, group: str, target: float | None, noise: float, *counts: float) -> CensusRow:
        patients, calibrating, testing = (shown_count(round(each)) for each in counts)
        row = CensusRow(group=group, patients=patients, calibrating=calibrating, testing=testing)
        if target is None:
            return row
        # A promise must not rest on patients whom the noise invented.
        certain = max(math.floor((calibrating or 0) - 2 * noise), 0)
        return row.model_copy(
            update={
                "target": target,
                "needed": patients_needed(target),
                "highest": math.floor(1000 * certain / (certain + 1)) / 1000 or None,
                "provable": round(wilson(target, testing).low, 2) if testing else None,
            }
        )
