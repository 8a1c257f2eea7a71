"""Train the classifier, sum each defect's prototype, and train the detector."""

from collections.abc import Mapping
from typing import ClassVar

from fedward_core.charter import MIN_SITE_PATIENTS
from fedward_core.recipes.chdnet import NO_DETECTOR, Options
from fedward_strategies.driver import Stage
from fedward_strategies.recipes.chdnet.prototypes import PrototypeStage, groups_of
from fedward_strategies.recipes.standard import plan as standard
from fedward_strategies.stages.train_part import TrainPartStage

DETECT = "detect"
BOXED = "boxed"
"""The group of examples that have a box to learn from."""


class Plan(standard.Plan):
    SUMMED: ClassVar[Mapping[str, str]] = {
        **standard.Plan.SUMMED,
        "count": f"{standard.Plan.SUMMED['count']}; how many have a box; and whether "
        f"{MIN_SITE_PATIENTS} have each defect",
        PrototypeStage.name: (
            "for each defect, the sum of its training patients' features. A site with under "
            f"{MIN_SITE_PATIENTS} of them declines, and the coordinator sees that it does"
        ),
        DETECT: (
            "the change that this site's boxes make to the detector's weights, and the loss. "
            f"A site with under {MIN_SITE_PATIENTS} patients with a box declines"
        ),
    }

    def groups(self) -> tuple[str, ...]:
        return (*groups_of(self.study), *(BOXED for _ in self._detecting()))

    def fitting(self) -> list[Stage]:
        return [*self.diagnosing(), PrototypeStage(self.study, self.layout), *self._detecting()]

    def diagnosing(self) -> list[Stage]:
        return super().fitting()

    def _detecting(self) -> list[Stage]:
        options = Options.of(self.study)
        if options.detector == NO_DETECTOR:
            return []
        rounds = options.detector_rounds or self.study.rounds
        return [TrainPartStage(DETECT, rounds, self.study, self.layout, BOXED)]
