"""Count once, over the whole roster, and stop before training if the study cannot succeed."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from fedward_core.errors import InputError
from fedward_core.protocol.messages import Request
from fedward_core.records import Record
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_strategies.driver import Count, StudyState, SumResult, request_of
from fedward_strategies.secure_sum.fixed_point import statistics_ring
from fedward_strategies.statistics.task import task_of

Key = TypeVar("Key")


class CountInputs(Record):
    """What the request of this stage held."""

    groups: tuple[str, ...] = ()


class CountStage:
    """The stage `count` under protocol 1."""

    name = "count"
    title = "Counting patients"
    discloses = "how many patients and images there are in each split, and patients in each class"
    rounds = 1

    def __init__(
        self,
        study: Study,
        min_cohort: int,
        trains: bool = True,
        groups: tuple[str, ...] = (),
    ) -> None:
        self.ring = statistics_ring(3 * (len(Split) + len(groups)) + len(study.classes))
        self._groups = groups
        self._study = study
        self._min_cohort = min_cohort
        self._trains = trains

    def next(self, state: StudyState) -> Request | None:
        return None if state.counts else request_of(self, state, CountInputs(groups=self._groups))

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        triples, by_class = np.split(total.decoded().astype(int), [-len(self._study.classes)])
        rows = [Count(*row) for row in triples.reshape(-1, 3).tolist()]
        counts = dict(zip(Split, rows, strict=False))
        groups = dict(zip(self._groups, rows[len(Split) :], strict=True))
        for split in (Split.TRAIN, Split.CALIBRATION) if self._trains else (Split.CALIBRATION,):
            self._require_enough(split, counts[split])
        absent = [name for name, n in zip(self._study.classes, by_class, strict=True) if not n]
        # A rare finding may be missing from a multi-label study without harming the others.
        if absent and self._trains and task_of(self._study).exclusive:
            raise InputError(
                f"No site has a training patient of the class {', '.join(map(repr, absent))}.",
                "Add labelled patients, or take the class out of the study file.",
            )
        return replace(state, counts=self._usable(counts), groups=self._usable(groups))

    def _usable(self, counts: dict[Key, Count]) -> dict[Key, Count]:
        """Smaller sums would say too much about one site or patient, so none is asked for."""
        return {
            key: count
            for key, count in counts.items()
            if count.sites >= self._min_cohort and count.patients >= MIN_PATIENTS
        }

    def _require_enough(self, split: Split, count: Count) -> None:
        share = "about 20%" if self._trains else "75% of the new ones"
        remedy = f"Add labelled patients. Each site splits its own, and {share} calibrate."
        if count.sites < self._min_cohort:
            have = f"have {count.sites}, need {self._min_cohort}"
            raise InputError(f"Too few sites have patients in the {split} split: {have}.", remedy)
        if count.patients < MIN_PATIENTS:
            have = f"have {count.patients}, need {MIN_PATIENTS}"
            raise InputError(f"Too few patients are in the {split} split: {have}.", remedy)
