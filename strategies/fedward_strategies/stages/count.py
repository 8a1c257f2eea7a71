"""Count once, over the whole roster, and stop before training if the study cannot succeed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from fedward_core.errors import InputError
from fedward_core.protocol.messages import Request
from fedward_core.records import Record
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.data import Sample
from fedward_core.training.site import SiteData
from fedward_strategies.driver import Count, StudyState, SumResult, request_of
from fedward_strategies.secure_sum.fixed_point import Part, Vector, statistics_ring
from fedward_strategies.statistics.task import task_of

Key = TypeVar("Key")


class CountInputs(Record):
    groups: tuple[str, ...] = ()


class CountStage:
    name = "count"
    title = "Counting patients"
    rounds = 1

    def __init__(
        self,
        study: Study,
        min_cohort: int,
        trains: bool = True,
        groups: tuple[str, ...] = (),
        groups_in_words: str = "",
        learns_unlabelled: bool = False,
    ) -> None:
        self.discloses = "how many new patients and images calibrate, and how many test"
        if trains:
            self.discloses = "how many patients and images there are in each split, and patients "
            self.discloses += f"in each class; {groups_in_words}".removesuffix("; ")
        self._learns_unlabelled = learns_unlabelled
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
            if self._learns_unlabelled:
                remedy += " A site without labels can join that many, but is not one of them."
            raise InputError(f"Too few sites have patients in the {split} split: {have}.", remedy)
        if count.patients < MIN_PATIENTS:
            have = f"have {count.patients}, need {MIN_PATIENTS}"
            raise InputError(f"Too few patients are in the {split} split: {have}.", remedy)


def count_vector(
    site: SiteData, request: Request, group: Callable[[str], Sequence[Sample]]
) -> Vector:
    counts = []
    for cases in map(site.cases, Split):
        counts += [len(cases) > 0, cases.patient_count, len(cases)]
    for samples in map(group, CountInputs.model_validate(request.inputs).groups):
        counts += [len(samples) > 0, len({each.patient for each in samples}), len(samples)]
    training = site.cases(Split.TRAIN)
    counts += [len(np.unique(training.patients[has_class])) for has_class in training.truth.T]
    return [Part(np.array(counts, np.float64))]
