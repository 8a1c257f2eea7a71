"""The options and defaults of `manet`. docs/results.md has the experiments."""

from collections.abc import Iterator
from typing import ClassVar

from pydantic import Field

from fedward_core.study.config import Study
from fedward_strategies.recipes.base.frozen import frozen_settings
from fedward_strategies.recipes.base.options import RecipeOptions, Settings, can_attend
from fedward_strategies.recipes.standard import options as standard


class Options(RecipeOptions):
    """The `recipe_options` of `manet`, and its defaults for the study's own keys."""

    attention: bool = Field(True, description="whether the network gains attention")
    labelled_weight: float = Field(1.0, ge=0.01, le=100, description="of the labelled loss")
    unlabelled_weight: float = Field(
        1.0, ge=0, le=100, description="of the loss against the model's own answers"
    )
    threshold: float = Field(
        0.75, gt=0.5, lt=1, description="the probability from which such an answer counts"
    )
    unlabelled_ratio: int = Field(
        3, ge=1, le=16, description="the most unlabelled images for each labelled one in a step"
    )
    strength: float = Field(
        0.5, ge=0, le=0.95, description="how far their brightness, contrast and so on are changed"
    )

    PRACTICAL: ClassVar[Settings] = {
        "model": "resnet18",
        "image_size": 128,
        "learning_rate": 1.5e-4,
        "augmentation": "mirror-and-turn",
        # Learning from its own answers makes a model surer, which raises the validation loss.
        "patience": 0,
    }
    """For a study that rules out the standard frozen transformer, as by naming a ResNet."""
    PAPER: ClassVar[Settings] = {"model": "resnet50", "image_size": 224, "rounds": 30}
    learns_unlabelled: ClassVar[bool] = True
    descends: ClassVar[bool] = True

    @classmethod
    def settings(cls, written: Settings) -> Settings:
        if frozen := frozen_settings(written):
            return frozen
        from_nothing = {} if standard.is_pretrained(written) else {"learning_rate": 1e-3}
        return {**cls.PRACTICAL, **from_nothing}

    def faults(self, study: Study) -> Iterator[str]:
        if study.strategy == "scaffold":
            yield "scaffold needs every site in every round, which manet does not: use fedprox"
        if study.pooling and not study.folds:
            yield "without 'folds', manet reads the backbone's own output: leave out 'pooling'"

    def attends(self, study: Study) -> bool:
        return self.attention and can_attend(study)

    def has_standard_features(self, study: Study) -> bool:
        return bool(study.folds)
