"""The standard stages, with sites weighed by their unlabelled pictures too."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field

from fedward_core.messages import Request
from fedward_core.recipes.manet import Options
from fedward_core.splits import Split
from fedward_strategies.driver import Stage, State, request_of
from fedward_strategies.recipes.standard import plan
from fedward_strategies.stages.train import TrainInputs, TrainStage

PICTURES = "pictures"
"""The group of all training examples, with a label or without."""


class MixedInputs(TrainInputs):
    labelled_examples: int = Field(gt=0)

    def share(self, labelled: int, unlabelled: int, options: Options) -> float:
        """A site's weight in the average. Over all the sites, they add up to one.

        The two terms of the loss divide the whole between them, so a flood of unlabelled pictures
        cannot drown the labels. Nor does an unlabelled picture ever outweigh a labelled one.
        """
        every_unlabelled = max(self.training_examples - self.labelled_examples, 0)
        by_term = options.unlabelled_weight / (options.labelled_weight + options.unlabelled_weight)
        part = min(by_term, every_unlabelled / self.training_examples)
        of_labels = (1 - part) * labelled / self.labelled_examples
        return of_labels + (part * unlabelled / every_unlabelled if part else 0)


class MixedTrainStage(TrainStage):
    def next(self, state: State) -> Request | None:
        if (plain := super().next(state)) is None:
            return None
        labelled = {"labelled_examples": state.counts[Split.TRAIN].examples}
        inputs = MixedInputs.model_validate(plain.inputs | labelled)
        return request_of(self, state, inputs, plain.step.round)


class Plan(plan.Plan):
    SUMMED: ClassVar[Mapping[str, str]] = {
        **plan.Plan.SUMMED,
        "count": f"{plan.Plan.SUMMED['count']}; and how many train, with a label or without",
        "train": "the change that this site's training patients make to the weights, with a label "
        "or without, and the losses",
    }

    def groups(self) -> tuple[str, ...]:
        return (PICTURES,)

    def fitting(self) -> list[Stage]:
        return [MixedTrainStage(self.study, self.layout, PICTURES)]
