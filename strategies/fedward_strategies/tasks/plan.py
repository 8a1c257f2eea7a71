"""The stages of a study of each task. NumPy only, as an audit has no more."""

from typing import ClassVar

from fedward_core.errors import InputError
from fedward_core.protocol.messages import Request
from fedward_core.study.charter import MIN_PATIENTS
from fedward_core.study.splits import Split
from fedward_strategies.driver import Stage, StudyState
from fedward_strategies.recipes.base.plan import Plan
from fedward_strategies.stages.count import CountStage
from fedward_strategies.stages.locate import OUTLINED
from fedward_strategies.stages.moments import ScaleStage, StandardiseStage
from fedward_strategies.stages.train import TrainStage
from fedward_strategies.tasks.closing import TaskCalibrateStage, TaskEvaluateStage
from fedward_strategies.tasks.ejection import PERCENT
from fedward_strategies.tasks.numbers import ScoredNumbers
from fedward_strategies.tasks.outlines import ScoredOutlines
from fedward_strategies.tasks.scored import Scored
from fedward_strategies.tasks.target import (
    CorrectStage,
    MagnitudeStage,
    NumberHeadStage,
    TargetStage,
    target_scale,
)


class TaskPlan(Plan):
    """Count, train, scale, calibrate and evaluate. A subclass says how its model is made."""

    SCORED: ClassVar[type[Scored]]

    def stages(self, min_cohort: int, trains: bool = True) -> list[Stage]:
        study, privacy = self.study, self.privacy
        # A site must not be promised an `epsilon`, say, that these stages do not keep.
        if faults := "; ".join(self.options.every_fault(study)):
            raise InputError(f"The study cannot run: {faults}.", "Correct the study file.")
        closing: list[Stage] = [
            TaskCalibrateStage(study, privacy, self.SCORED),
            TaskEvaluateStage(study, privacy, self.SCORED, self.spread_in),
        ]
        if not trains:
            return [CountStage(study, privacy, min_cohort, [Split.CALIBRATION]), *closing]
        needed = [Split.TRAIN, Split.CALIBRATION]
        count = CountStage(study, privacy, min_cohort, needed, self.groups(), self.GROUPS_IN_WORDS)
        return [count, *self.training_stages(), ScaleStage(self.layout, privacy), *closing]

    def spread_in(self, state: StudyState) -> float:
        """The unit in which an error is summed."""
        return 1.0


class SegmentationPlan(TaskPlan):
    """A U-Net that is trained by averaging."""

    SCORED = ScoredOutlines


class RegressionPlan(TaskPlan):
    """The target is standardised, and then a head or a whole network learns it."""

    SCORED = ScoredNumbers

    def training_stages(self) -> list[Stage]:
        study, layout, privacy = self.study, self.layout, self.privacy
        target: list[Stage] = [MagnitudeStage(layout, privacy), TargetStage(layout, privacy)]
        if not study.is_frozen:
            return [*target, self.averaging_stage()]
        return [*target, StandardiseStage(layout, privacy), NumberHeadStage(study, layout, privacy)]

    def spread_in(self, state: StudyState) -> float:
        return target_scale(state.model.weights, self.layout).spread


class _OutlinedTrainStage(TrainStage):
    def next(self, state: StudyState) -> Request | None:
        if OUTLINED not in state.groups:
            raise InputError(
                "Too few sites or training patients have outlines of the ventricle to learn from.",
                f"Fill in the sheet's 'mask' column for {MIN_PATIENTS} training patients or more, "
                "at as many sites as a sum needs. Or leave out 'measure'.",
            )
        return super().next(state)


class EjectionPlan(TaskPlan):
    """Outline, measure, correct and calibrate. A site with no outlines takes part in the rest."""

    SCORED = ScoredNumbers
    GROUPS_IN_WORDS = "how many have an outline"

    def groups(self) -> tuple[str, ...]:
        return (OUTLINED,)

    def training_stages(self) -> list[Stage]:
        training = _OutlinedTrainStage(self.study, self.layout, OUTLINED)
        return [training, CorrectStage(self.layout, self.privacy)]

    def spread_in(self, state: StudyState) -> float:
        return PERCENT.spread
