"""The standard recipe's defaults. docs/results.md has the experiments."""

from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import Field

from fedward_core.records import as_keyword
from fedward_core.study.config import Study
from fedward_core.study.modality import Modality
from fedward_strategies.recipes.base.options import RecipeOptions, Settings, can_attend, is_on

MODEL = "vit_small_patch14_dinov2.lvd142m"
FAMILY = "_dinov2"
"""In the name of each backbone that the settings below suit."""

FINE_TUNING = {"image_size": 168, "learning_rate": 1e-4, "patches_kept": 0.5}
AVERAGED_HEAD = {"learning_rate": 1e-4, "rounds": 20, "patience": 0, "strategy": "scaffold"}
"""For a recipe that trains a frozen backbone's head by averaging. The problem is convex and has a
penalty, so there is one optimum, which SCAFFOLD heads for."""
DESCENDED_HEAD = {"strategy": "fedavg", "folds": 5}

TEXTURE = {"image_size": 224, "pooling": ("mean", "spread"), "penalty": 0.1}
SMALL_LESIONS = {
    "image_size": 308,
    "pooling": ("token", "mean", "max", "min", "spread"),
    "penalty": 0.1,
}
FROZEN = {Modality.FUNDUS: SMALL_LESIONS}
LOCATED: dict[Modality, Settings] = {
    # The lesion says it all, and every further feature adds noise.
    Modality.BREAST_ULTRASOUND: {"find_lesions": True, "pooling": ()},
    # A retina's lesions are many and tiny, and no one region holds them. Attention finds them.
    Modality.FUNDUS: {},
}


class Options(RecipeOptions):
    """The `recipe_options` of `standard`, and its defaults for the study's own keys."""

    allows_epsilon: ClassVar[bool] = True

    attention: bool = Field(
        False, description="whether the head also reads the patches that a first head points at"
    )

    @classmethod
    def settings(cls, written: Settings) -> Settings:
        settings = tuned_settings(written)
        fields = {**settings, **written}
        is_averaged = as_keyword(written.get("strategy", "fedavg")) != "fedavg"
        if as_keyword(fields.get("trainable")) != "head" or is_averaged:
            return settings
        located = LOCATED.get(modality_of(written), {"find_lesions": True})
        settings |= {**DESCENDED_HEAD, **(located if "pooling" in settings else {})}
        is_plain = not (written.get("epsilon") or written.get("sweep") or "pooling" in written)
        is_plain &= is_on(written.get("folds", True))
        attends = is_plain and "max" in settings.get("pooling", ())
        return settings | ({"recipe_options": {"attention": True}} if attends else {})

    def attends(self, study: Study) -> bool:
        return self.attention and can_attend(study)

    def has_standard_features(self, study: Study) -> bool:
        return True

    def faults(self, study: Study) -> Iterator[str]:
        if self.attention and not self.attends(study):
            yield "attention needs a frozen backbone's descended head, and 'max' in 'pooling'"
        if self.attention and study.sweep:
            yield "attention trains in several stages, and takes no 'sweep'"


def tuned_settings(fields: Settings) -> dict[str, Any]:
    """For a study as written. Most suit one pretrained model, and are not given to another."""
    modality = modality_of(fields)
    is_tuned = is_pretrained(fields) and FAMILY in str(fields.get("model", MODEL))
    if backbone := fields.get("backbone"):
        is_tuned = backbone.architecture.startswith("vit_")
    settings: dict[str, Any] = {}
    if is_tuned:
        settings = {"model": MODEL, "trainable": "head"}
    if backbone or fields.get("epsilon") is not None:
        settings["trainable"] = "head"
    if as_keyword(str(fields.get("trainable", settings.get("trainable")))) == "head":
        return settings | AVERAGED_HEAD | (FROZEN.get(modality, TEXTURE) if is_tuned else {})
    return settings | (FINE_TUNING if is_tuned else {})


def modality_of(fields: Settings) -> Modality:
    """Of a study as written. Any will do for a wrong name, which validation then refuses."""
    named = as_keyword(fields.get("modality"))
    return next((each for each in Modality if each == named), Modality.ULTRASOUND)


def is_pretrained(fields: Settings) -> bool:
    return is_on(fields.get("pretrained", True))
