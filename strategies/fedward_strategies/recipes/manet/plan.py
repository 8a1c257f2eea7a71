"""The standard stages, with sites weighed by their unlabelled images too."""

from pydantic import Field

from fedward_core.protocol.messages import Request
from fedward_core.study.splits import Split
from fedward_strategies.driver import Stage, StudyState, request_of
from fedward_strategies.recipes.base import plan
from fedward_strategies.recipes.manet.guesses import ALL_TRAINING, GuessingHeadStage
from fedward_strategies.recipes.manet.options import Options
from fedward_strategies.stages.train import TrainInputs, TrainStage


class MixedInputs(TrainInputs):
    """A round's inputs, with the weight of the labelled patients alone."""

    labelled_examples: int = Field(gt=0)

    def share(self, labelled: int, unlabelled: int, options: Options) -> float:
        """A site's weight in the average. Over all the sites, they add up to one.

        The two terms of the loss divide the whole between them, so a flood of unlabelled images
        cannot drown the labels. Nor does an unlabelled image ever outweigh a labelled one.
        """
        # The two counts carry noise, which must not leave a site's own patients out.
        every_unlabelled = max(self.training_examples - self.labelled_examples, unlabelled)
        by_term = options.unlabelled_weight / (options.labelled_weight + options.unlabelled_weight)
        part = min(by_term, every_unlabelled / self.training_examples)
        of_labels = (1 - part) * labelled / self.labelled_examples
        return of_labels + (part * unlabelled / every_unlabelled if part else 0)


class MixedTrainStage(TrainStage):
    """Training in which a site's weight depends on its labelled and its unlabelled images."""

    discloses = (
        "the change that this site's training patients make to the weights, with a label or "
        "without, and the losses"
    )

    def next(self, state: StudyState) -> Request | None:
        if (plain := super().next(state)) is None:
            return None
        labelled = {"labelled_examples": state.counts[Split.TRAIN].examples}
        inputs = MixedInputs.model_validate(plain.inputs | labelled)
        return request_of(self, state, inputs, plain.step.round, plain.ring)


class Plan(plan.Plan):
    """The standard stages, in which unlabelled images count too."""

    GROUPS_IN_WORDS = "how many train, with a label or without, or have an outline or a box"

    def groups(self) -> tuple[str, ...]:
        return (*super().groups(), ALL_TRAINING)

    def head_stage(self) -> GuessingHeadStage:
        return GuessingHeadStage(self.study, self.layout, self.privacy)

    def averaging_stage(self) -> Stage:
        return MixedTrainStage(self.study, self.layout, ALL_TRAINING)
