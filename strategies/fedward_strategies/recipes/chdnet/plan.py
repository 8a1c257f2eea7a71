"""Train the classifier, sum each defect's prototype, and train the detector."""

from fedward_core.study.charter import MIN_SITE_PATIENTS
from fedward_strategies.driver import Stage
from fedward_strategies.recipes.base import plan as standard
from fedward_strategies.recipes.chdnet.options import NO_DETECTOR, Options
from fedward_strategies.recipes.chdnet.prototypes import PrototypeStage, groups_of
from fedward_strategies.stages.train_part import TrainPartStage

DETECT = "detect"
BOXED = "boxed"
"""The group of examples that have a box to learn from."""


class Plan(standard.Plan):
    """The classifier, then a prototype for each defect, then the detector."""

    GROUPS_IN_WORDS = f"how many have a box; and whether {MIN_SITE_PATIENTS} have each defect"

    def groups(self) -> tuple[str, ...]:
        return (*groups_of(self.study), *(BOXED for _ in self._detecting()))

    def training_stages(self) -> list[Stage]:
        return [
            *self.classifier_stages(),
            PrototypeStage(self.study, self.layout),
            *self._detecting(),
        ]

    def classifier_stages(self) -> list[Stage]:
        return super().training_stages()

    def _detecting(self) -> list[Stage]:
        options = Options.of(self.study)
        if options.detector == NO_DETECTOR:
            return []
        rounds = options.detector_rounds or self.study.rounds
        discloses = (
            "the change that this site's boxes make to the detector's weights, and the loss. "
            f"A site with under {MIN_SITE_PATIENTS} patients with a box declines"
        )
        words = {"title": "Training the detector", "discloses": discloses}
        return [TrainPartStage(DETECT, rounds, self.study, self.layout, BOXED, **words)]
