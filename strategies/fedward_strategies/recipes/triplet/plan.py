"""Pre-training on the sites' clips comes before the standard recipe's training."""

from collections.abc import Mapping
from typing import ClassVar

from fedward_core.recipes.triplet import Options
from fedward_strategies.driver import Stage
from fedward_strategies.recipes.standard import plan
from fedward_strategies.stages.train_part import TrainPartStage

PRETRAIN = "pretrain"
CLIPS = "clips"
"""The group of training patients' clips that have an anchor."""


class Plan(plan.Plan):
    SUMMED: ClassVar[Mapping[str, str]] = {
        **plan.Plan.SUMMED,
        "count": f"{plan.Plan.SUMMED['count']}; how many clips and patients can pre-train",
        PRETRAIN: "the change that training patients' clips, labelled or not, make to the weights, "
        "and the loss",
    }

    def groups(self) -> tuple[str, ...]:
        return (CLIPS,) if Options.of(self.study).pretrain_rounds else ()

    def fitting(self) -> list[Stage]:
        rounds = Options.of(self.study).pretrain_rounds
        if not rounds:
            return super().fitting()
        return [
            TrainPartStage(PRETRAIN, rounds, self.study, self.layout, CLIPS),
            *super().fitting(),
        ]
