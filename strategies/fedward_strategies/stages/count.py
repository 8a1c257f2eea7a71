"""Count once, over the whole roster, and stop before training if the study cannot succeed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fedward_core.errors import InputError
from fedward_core.protocol.messages import Request
from fedward_core.protocol.ring import Ring
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.data import Sample
from fedward_core.training.site import SiteData
from fedward_strategies.driver import Count, StudyState, SumResult, request_of
from fedward_strategies.secure_sum.fixed_point import statistics_ring
from fedward_strategies.statistics.noise import Contribution, Exact, Privacy

COUNT_NOISE = 1.0
"""In patients."""


class CountStage:
    """Counts the patients of each split and group with noise, and the sites exactly."""

    name = "count"
    title = "Counting patients"
    rounds = 1

    def __init__(
        self,
        study: Study,
        privacy: Privacy,
        min_cohort: int,
        needed: Sequence[Split],
        groups: Sequence[str] = (),
        groups_in_words: str = "",
        remedy: str = "",
    ) -> None:
        """A study stops if a `needed` split is too small. `remedy` is added for too few sites."""
        self.discloses = "how many patients there are in each split"
        self.discloses += f"; {groups_in_words}" if groups and groups_in_words else ""
        self._study, self._min_cohort, self.needed = study, min_cohort, needed
        self._groups, self._remedy = groups, remedy
        rows = len(Split) + len(groups)
        segments = statistics_ring(rows, fraction_bits=8).segments * 2
        self.ring = Ring(bits=64, averages=False, segments=segments)
        # Under cross-fitting, a training patient also validates and calibrates.
        most_counts = 3 + len(groups)
        self.deviation = privacy.deviation(self.name, COUNT_NOISE, math.sqrt(most_counts))
        self._privacy = privacy

    def next(self, state: StudyState) -> Request | None:
        return None if state.counts else request_of(self, state)

    def fold(self, state: StudyState, total: SumResult) -> StudyState:
        sites, patients = (np.rint(total.decoded(n)).clip(0).astype(int).tolist() for n in (0, 1))
        # Each patient weighs one, so patients stand for examples too.
        rows = [Count(each, n, n) for each, n in zip(sites, patients, strict=True)]
        counts = dict(zip(Split, rows, strict=False))
        for split in self.needed:
            self._require_enough(split, counts[split])
        groups = zip(self._groups, rows[len(Split) :], strict=True)
        return replace(
            state,
            counts={split: count for split, count in counts.items() if self._is_usable(count)},
            groups={name: count for name, count in groups if self._is_usable(count)},
            count_noise=self._privacy.in_sum(self.deviation),
        )

    def contribution(
        self, site: SiteData, group: Callable[[str], Sequence[Sample]]
    ) -> Contribution:
        counts = [site.patient_count(split) for split in Split]
        counts += [len({each.patient for each in group(name)}) for name in self._groups]
        # Under `epsilon` a site is in every sum, or its absence would tell of its last patient.
        present = [bool(count or self._study.epsilon) for count in counts]
        return [Exact(np.array(present, float), 0), Exact(np.array(counts, float), self.deviation)]

    def _is_usable(self, count: Count) -> bool:
        """Smaller sums would say too much about one site or patient, so none is asked for."""
        return count.sites >= self._min_cohort and count.patients >= MIN_PATIENTS

    def _require_enough(self, split: Split, count: Count) -> None:
        remedy = "Add labelled patients. Each site splits its own."
        if count.sites < self._min_cohort:
            have = f"have {count.sites}, need {self._min_cohort}"
            raise InputError(
                f"Too few sites have patients in the {split} split: {have}.",
                f"{remedy} {self._remedy}".strip(),
            )
        if count.patients < MIN_PATIENTS:
            have = f"have about {count.patients}, need {MIN_PATIENTS}"
            if self._study.epsilon:
                noise = self._privacy.in_sum(self.deviation)
                remedy += f" Or raise 'epsilon', which blurs this count by about {noise:.0f}."
            raise InputError(f"Too few patients are in the {split} split: {have}.", remedy)
