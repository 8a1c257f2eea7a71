"""Pre-training on the sites' clips comes before the standard recipe's training."""

from fedward_strategies.driver import Stage
from fedward_strategies.recipes.base import plan
from fedward_strategies.recipes.triplet.options import Options
from fedward_strategies.stages.train_part import TrainPartStage

PRETRAIN = "pretrain"
CLIPS = "clips"
"""The group of training patients' clips that have an anchor."""


class Plan(plan.Plan):
    """Pre-training on clips, and then the standard stages."""

    GROUPS_IN_WORDS = "how many clips and patients can pre-train"

    def groups(self) -> tuple[str, ...]:
        return (CLIPS,) if Options.of(self.study).pretrain_rounds else ()

    def training_stages(self) -> list[Stage]:
        rounds = Options.of(self.study).pretrain_rounds
        if not rounds:
            return super().training_stages()
        return [
            TrainPartStage(
                PRETRAIN,
                rounds,
                self.study,
                self.layout,
                CLIPS,
                title="Pre-training on clips",
                discloses="the change that training patients' clips, labelled or not, make to the "
                "weights, and the loss",
            ),
            *super().training_stages(),
        ]
