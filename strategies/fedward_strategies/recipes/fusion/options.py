"""Three networks, on the images and on two explanations of them, joined by an SVM."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from fedward_core.records import KEYWORD, as_keyword
from fedward_core.study.config import Study
from fedward_strategies.recipes.base.frozen import frozen_settings
from fedward_strategies.recipes.base.options import RecipeOptions, Settings, is_on
from fedward_strategies.recipes.standard import options as standard

IMAGE_SETS = ("guided", "saliency")
"""Each names a stage, and the network that it trains."""
MODEL = "resnet18"
TUNED = {"trainable": "last-4", "learning_rate": 1e-3}
"""For that model with pretrained weights, which this rate would wreck if all of it learned."""


class Options(RecipeOptions):
    """The `recipe_options` of `fusion`, and its defaults for the study's own keys."""

    descends: ClassVar[bool] = True
    why_no_export: ClassVar[str] = "it takes gradients as it predicts"
    PRACTICAL: ClassVar[Settings] = {
        "model": MODEL,
        "image_size": 128,
        "rounds": 5,
        "learning_rate": 3e-4,
        "augmentation": "mirror-and-turn",
        "tsne": True,
    }
    """For a study that rules out the standard frozen transformer, as by naming a ResNet."""
    PAPER: ClassVar[Settings] = {
        "model": "resnet50",
        "image_size": 224,
        "trainable": "all",
        "rounds": 160,
        "patience": 0,
        "batch_size": 64,
        "optimiser": "sgd",
        "learning_rate": 1e-3,
        "schedule": "steps",
        "recipe_options": {"c": 0.5, "gamma": 0.001953},
    }

    combine: Annotated[Literal["linear", "rbf", "vote", "average"], KEYWORD] = Field(
        "linear", description="how the three networks are joined: by an SVM, or by their answers"
    )
    further_rounds: int | None = Field(
        None, ge=1, le=1000, description="for each further network; empty means the study's rounds"
    )
    svm_steps: int = Field(20, ge=2, le=1000, description="the sums that fit the SVM")
    c: float = Field(1.0, ge=1e-4, le=100, description="the SVM's cost of an error")
    balanced: bool = Field(
        True, description="whether a site's classes weigh the same in the SVM, however rare"
    )
    gamma: float | None = Field(
        None,
        ge=1e-8,
        le=100,
        description="of the RBF kernel, on the features as they are; empty standardises them",
    )
    fourier_features: int = Field(
        2048, ge=16, le=16384, multiple_of=2, description="how many stand in for the RBF kernel"
    )

    @classmethod
    def settings(cls, written: Settings) -> Settings:
        frozen, options = frozen_settings(written), written.get("recipe_options")
        options = options if isinstance(options, dict) else {}
        is_linear = as_keyword(options.get("combine", "linear")) == "linear"
        needs_networks = not is_linear or options.get("further_rounds")
        if frozen and (is_on(written.get("folds")) or not needs_networks):
            return {**frozen, "tsne": True}
        fields = {"model": MODEL, "pretrained": True, **written}
        is_tuned = (
            fields["model"] == MODEL
            and standard.is_pretrained(fields)
            and "trainable" not in fields
        )
        return {**cls.PRACTICAL, **(TUNED if is_tuned else standard.tuned_settings(fields))}

    def faults(self, study: Study) -> Iterator[str]:
        if study.folds and (self.combine != "linear" or self.further_rounds):
            yield (
                "'further_rounds', and any 'combine' but linear, need three networks: leave out "
                "'folds'"
            )
        if study.strategy == "fedbn":
            yield (
                "fusion builds on one shared network's explanations, which fedbn would change at "
                "each site: choose another 'strategy'"
            )

    def attends(self, study: Study) -> bool:
        return bool(study.folds)

    @property
    def has_svm(self) -> bool:
        return self.combine in ("linear", "rbf")
