"""Pre-training on the sites' clips comes before the standard recipe's training."""

from fedward_strategies.driver import Stage
from fedward_strategies.recipes.base import plan
from fedward_strategies.recipes.triplet.options import Options
from fedward_strategies.recipes.triplet.weighing import CLIPS, PRETRAIN, WeighStage
from fedward_strategies.stages.train_part import TrainPartStage


class Plan(plan.Plan):
    """Pre-training on clips, and then the standard stages."""

    GROUPS_IN_WORDS = "how many patients can pre-train, or have an outline or a box"

    def groups(self) -> tuple[str, ...]:
        return super().groups() + (CLIPS,) * bool(Options.of(self.study).pretrain_rounds)

    def training_stages(self) -> list[Stage]:
        *scaling, training = super().training_stages()
        if not (rounds := Options.of(self.study).pretrain_rounds):
            return [*scaling, training]
        if self.study.folds:
            return [*scaling, WeighStage(rounds, self.study, self.layout, self.privacy), training]
        discloses = (
            "the change that training patients' clips, labelled or not, make to the weights, and "
            "the loss"
        )
        words = {"title": WeighStage.title, "discloses": discloses}
        pretraining = TrainPartStage(PRETRAIN, rounds, self.study, self.layout, CLIPS, **words)
        return [pretraining, *scaling, training]

    def classifier_stages(self) -> list[Stage]:
        """A site that trains a head alone does without, which spares a pass over its clips."""
        return super().training_stages() if self.study.folds else self.training_stages()
