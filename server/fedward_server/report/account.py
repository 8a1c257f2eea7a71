"""All that a study report is made from: what the coordinator knows, and what sites share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from fedward_core.records import Record
from fedward_core.study.census import Census
from fedward_core.study.charter import MIN_PATIENTS, Charter
from fedward_core.study.config import Study
from fedward_core.study.release import Estimate, Figure, Manifest
from fedward_core.study.splits import Split
from fedward_server.studies.store import StudyStatus
from fedward_strategies.consortium.sweep import chosen_study
from fedward_strategies.consortium.tables import Table, census_table, tables_of
from fedward_strategies.driver import StudyState
from fedward_strategies.shared_results import (
    SharedResults,
    class_figures,
    decision_figures,
    wording_of,
)
from fedward_strategies.tasks.scored import estimate_in
from fedward_strategies.tasks.wording import Wording

FEDERATION = "All sites"
"""No site can have this name, since it holds a space."""


class PatientCounts(Record):
    """The federation's patients in each split, from the count's sum. None is withheld."""

    format: Literal[1] = 1
    patients: dict[Split, int | None]

    @classmethod
    def of(cls, state: StudyState) -> "PatientCounts":
        counts = {split: each.patients for split, each in state.counts.items() if each.sites}
        return cls(patients={s: n if n >= MIN_PATIENTS else None for s, n in counts.items()})


@dataclass(frozen=True)
class Account:
    """A study as its coordinator can tell it."""

    charter: Charter
    status: StudyStatus
    manifest: Manifest | None
    """None until the study has a release."""
    counts: PatientCounts
    shared: Mapping[str, SharedResults] = field(default_factory=dict)
    """By site, from those that have passed their results on."""
    drifting: Sequence[str] = ()
    """The sites whose latest shared verdict under this study is `drift`."""
    is_simulated: bool = False
    census: Census | None = None

    @property
    def custody(self) -> str:
        """Where the images were."""
        if self.is_simulated:
            return "The federation was simulated on one machine, which held every site's images."
        return "No image or label left its hospital."

    @cached_property
    def study(self) -> Study:
        """With the values that its sweep chose."""
        return chosen_study(self.charter.study, self.manifest.sweep if self.manifest else ())

    @property
    def tables(self) -> list[Table]:
        """Of a census, a sweep, or a study that starts from a release."""
        if self.manifest:
            return tables_of(self.charter, self.manifest.sweep, self.manifest.comparison)
        return [census_table(self.census)] if self.census else []

    @property
    def wording(self) -> Wording | None:
        return wording_of(self.study)

    @property
    def is_noisy(self) -> bool:
        """Whether the sums carried noise, so that their counts and figures are approximate."""
        return self.charter.protocol > 1

    @cached_property
    def figures(self) -> dict[str, Sequence[Figure]]:
        """By site, and last the federation's, as the model card gives them."""
        figures: dict[str, Sequence[Figure]] = {
            site: each.figures for site, each in sorted(self.shared.items()) if each.figures
        }
        if evaluation := self.manifest and self.manifest.evaluation:
            of_task = list(evaluation.figures)
            if evaluation.performance:
                (sets,) = (s for s in evaluation.levels if s.confidence == self.study.confidence)
                of_task += class_figures(self.study, evaluation.performance, sets)
            figures[FEDERATION] = [
                *(decision_figures(evaluation.decision) if evaluation.decision else ()),
                *of_task,
            ]
        return figures

    def estimate(self, site: str, measure: str, of: str = "") -> Estimate | None:
        return estimate_in(self.figures.get(site, ()), measure, of)

    def subjects(self, measure: str) -> list[str]:
        """What `measure` is given for: classes, or an empty name for the study as a whole."""
        everyone = (figure for figures in self.figures.values() for figure in figures)
        return list(dict.fromkeys(f.of for f in everyone if f.measure == measure))

    def headline_subjects(self, measure: str) -> list[str]:
        """The clinical question where there is one, and else every class."""
        subjects = self.subjects(measure)
        return [""] if "" in subjects else subjects

    def troubles(self, site: str) -> list[str]:
        """What went wrong with a site while the study ran, or since."""
        status = self.status
        found = {
            f"It was absent from {status.missed.get(site)} of the sums.": site in status.missed,
            "It does not have the release yet.": site in status.undelivered,
            status.faults.get(site, ""): site in status.faults,
            "Its latest drift report says that its images have changed.": site in self.drifting,
        }
        return [sentence for sentence, holds in found.items() if holds]
