"""The standard recipe's stages, which the others build on. NumPy only, as an audit has no more."""

from fedward_core.study.config import Study
from fedward_core.training.weights import Layout
from fedward_strategies.driver import Stage
from fedward_strategies.recipes.base.options import RecipeOptions
from fedward_strategies.stages.calibrate import CalibrateStage
from fedward_strategies.stages.count import CountStage
from fedward_strategies.stages.evaluate import EvaluateStage
from fedward_strategies.stages.private_train import PrivateTrainStage
from fedward_strategies.stages.scale import ScaleStage
from fedward_strategies.stages.train import TrainStage


class Plan:
    """The stages of a study, in order. A recipe's subclass adds its own."""

    GROUPS_IN_WORDS = ""
    """What counting its `groups` discloses."""

    def __init__(self, study: Study, layout: Layout, options: RecipeOptions) -> None:
        self.options = options
        self.study = study
        self.layout = layout

    def stages(self, min_cohort: int, trains: bool = True) -> list[Stage]:
        """A recalibration does not train, and has its scales from its base."""
        return [
            CountStage(
                self.study,
                min_cohort,
                trains,
                self.groups() if trains else (),
                self.GROUPS_IN_WORDS,
                self.options.learns_unlabelled,
            ),
            *([*self.training_stages(), ScaleStage(self.layout)] if trains else []),
            CalibrateStage(self.study),
            EvaluateStage(self.study, self.options.reported_confidences(self.study)),
        ]

    def groups(self) -> tuple[str, ...]:
        """Sets of training examples that are counted beside the splits, for `State.groups`."""
        return ()

    def training_stages(self) -> list[Stage]:
        """The stages that make the model. One of them is called `train`."""
        kind = PrivateTrainStage if self.study.epsilon else TrainStage
        return [kind(self.study, self.layout)]

    def classifier_stages(self) -> list[Stage]:
        """As much of `training_stages` as the logits depend on."""
        return self.training_stages()
