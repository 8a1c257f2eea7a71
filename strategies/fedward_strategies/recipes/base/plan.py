"""The standard recipe's stages, which the others build on. NumPy only, as an audit has no more."""

from fedward_core.protocol.messages import PROTOCOL
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.weights import Layout
from fedward_strategies.driver import Stage
from fedward_strategies.recipes.base.options import RecipeOptions
from fedward_strategies.stages.agreement import AgreementStage
from fedward_strategies.stages.calibrate import CalibrateStage
from fedward_strategies.stages.count import CountStage
from fedward_strategies.stages.descent import HeadStage, has_first_head
from fedward_strategies.stages.evaluate import EvaluateStage
from fedward_strategies.stages.first_head import FirstHeadStage, StandardiseAttendedStage
from fedward_strategies.stages.locate import OUTLINED, LocateStage
from fedward_strategies.stages.moments import ScaleStage, StandardiseStage
from fedward_strategies.stages.released import calibrate, count, evaluate, private_train, scale
from fedward_strategies.stages.temperature import TemperatureStage
from fedward_strategies.stages.train import TrainStage
from fedward_strategies.statistics.noise import Privacy

LOCATE_ROUNDS = 8


class Plan:
    """The stages of a study, in order. A recipe's subclass adds its own."""

    GROUPS_IN_WORDS = "how many have an outline or a box"
    """What counting its `groups` discloses."""

    def __init__(
        self,
        study: Study,
        layout: Layout,
        options: RecipeOptions,
        privacy: Privacy,
        protocol: int = PROTOCOL,
    ) -> None:
        self.study, self.layout, self.options, self.privacy = study, layout, options, privacy
        self.is_released = protocol == 1
        """Whether it is a stored study's, which only an audit replays."""
        self._confidences = options.reported_confidences(study)

    def stages(self, min_cohort: int, trains: bool = True) -> list[Stage]:
        """A recalibration does not train, and has its scales from its base."""
        study, layout, privacy = self.study, self.layout, self.privacy
        if self.is_released:
            return self._released_stages(min_cohort, trains)
        closing: list[Stage] = [
            CalibrateStage(study, privacy),
            EvaluateStage(study, privacy, self._confidences),
        ]
        if not trains:
            return [CountStage(study, privacy, min_cohort, [Split.CALIBRATION]), *closing]
        remedy = "A site without labels can join that many, but is not one of them."
        needed = [Split.TRAIN, Split.CALIBRATION]
        stages: list[Stage] = [
            CountStage(
                study,
                privacy,
                min_cohort,
                needed,
                self.groups(),
                self.GROUPS_IN_WORDS,
                remedy * self.options.learns_unlabelled,
            )
        ]
        if study.find_lesions:
            stages.append(LocateStage(1 if study.is_trial else LOCATE_ROUNDS, layout, privacy))
        # A refusal depends on all of a site's patients at once, so `epsilon` could not cover it.
        has_head = any(tensor.name == "head.weight" for tensor in layout.tensors)
        if study.check_labels and has_head and not study.epsilon:
            stages.append(AgreementStage(study, layout, privacy))
        scales: list[Stage] = [ScaleStage(layout, privacy), TemperatureStage(study, privacy)]
        return [*stages, *self.training_stages(), *scales, *closing]

    def groups(self) -> tuple[str, ...]:
        """Sets of training examples that are counted beside the splits."""
        return (OUTLINED,) if self.study.find_lesions else ()

    def training_stages(self) -> list[Stage]:
        """The stages that make the model. One of them is called `train`."""
        study, layout = self.study, self.layout
        if self.is_released and study.epsilon:
            return [private_train.PrivateTrainStage(study, layout)]
        training = self.head_stage() if study.folds else self.averaging_stage()
        if has_first_head(study, layout):
            first = FirstHeadStage(study, layout, self.privacy)
            added = range(first.width, layout.shape_of("head.centre")[0])
            return [
                StandardiseStage(layout, self.privacy, range(first.width)),
                first,
                StandardiseAttendedStage(layout, self.privacy, added),
                training,
            ]
        # A starting release's head has its standardisation.
        if study.is_frozen and not (self.is_released or study.start_from):
            return [StandardiseStage(layout, self.privacy), training]
        return [training]

    def head_stage(self) -> HeadStage:
        return HeadStage(self.study, self.layout, self.privacy)

    def averaging_stage(self) -> Stage:
        return TrainStage(self.study, self.layout)

    def classifier_stages(self) -> list[Stage]:
        """As much of `training_stages` as the logits depend on, but for where to look."""
        return [each for each in self.training_stages() if not isinstance(each, FirstHeadStage)]

    def _released_stages(self, min_cohort: int, trains: bool) -> list[Stage]:
        return [
            count.CountStage(self.study, min_cohort, trains, self.groups() if trains else ()),
            *([*self.training_stages(), scale.ScaleStage(self.layout)] if trains else []),
            calibrate.CalibrateStage(self.study),
            evaluate.EvaluateStage(self.study, self._confidences),
        ]
