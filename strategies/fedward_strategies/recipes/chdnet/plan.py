"""The stages that `chdnet` adds to the standard ones."""

from fedward_core.study.charter import MIN_SITE_PATIENTS
from fedward_strategies.driver import Stage
from fedward_strategies.recipes.base import plan as standard
from fedward_strategies.recipes.chdnet.descents import CellStage, VarianceHeadStage
from fedward_strategies.recipes.chdnet.options import Options
from fedward_strategies.recipes.chdnet.prototypes import PrototypeStage, groups_of
from fedward_strategies.stages.descent import HeadStage
from fedward_strategies.stages.locate import LocateStage
from fedward_strategies.stages.train_part import TrainPartStage

DETECT = "detect"
BOXED = "boxed"
"""The group of examples that have a box to learn from."""


class Plan(standard.Plan):
    """A frozen backbone's cell learns before the classifier, and prototypes are summed after it."""

    GROUPS_IN_WORDS = (
        "how many have an outline or a box; and, where the backbone trains, whether "
        f"{MIN_SITE_PATIENTS} have each defect"
    )

    def groups(self) -> tuple[str, ...]:
        defects = () if self.study.is_frozen else groups_of(self.study)
        return (*super().groups(), *defects, *(BOXED for _ in self._detecting()))

    def stages(self, min_cohort: int, trains: bool = True) -> list[Stage]:
        stages = super().stages(min_cohort, trains)
        if trains and self.study.is_frozen and Options.of(self.study).feedback:
            after = [stage.name for stage in stages].index(LocateStage.name) + 1
            stages.insert(after, CellStage(self.study, self.layout, self.privacy))
        return stages

    def head_stage(self) -> HeadStage:
        if Options.of(self.study).learned_variance:
            return VarianceHeadStage(self.study, self.layout, self.privacy)
        return super().head_stage()

    def training_stages(self) -> list[Stage]:
        prototypes = [] if self.study.is_frozen else [PrototypeStage(self.study, self.layout)]
        return [*self.classifier_stages(), *prototypes, *self._detecting()]

    def classifier_stages(self) -> list[Stage]:
        return super().training_stages()

    def _detecting(self) -> list[Stage]:
        options = Options.of(self.study)
        if not options.has_faster_rcnn(self.study):
            return []
        rounds = options.detector_rounds or self.study.rounds
        discloses = (
            "the change that this site's boxes make to the detector's weights, and the loss. "
            f"A site with under {MIN_SITE_PATIENTS} patients with a box declines"
        )
        words = {"title": "Training the detector", "discloses": discloses}
        return [TrainPartStage(DETECT, rounds, self.study, self.layout, BOXED, **words)]
