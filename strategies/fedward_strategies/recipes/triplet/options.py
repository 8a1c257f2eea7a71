"""Pre-training on clips without their labels, and then training on the labels."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from fedward_core.records import KEYWORD
from fedward_core.study.config import Study
from fedward_strategies.recipes.base.frozen import frozen_settings
from fedward_strategies.recipes.base.options import RecipeOptions, Settings, is_on
from fedward_strategies.recipes.standard import options as standard

MODEL = "densenet121"
ROUNDS = 6
DENSE_LAYERS_TUNED = {"densenet121": 28, "densenet161": 42, "densenet169": 48, "densenet201": 56}
"""The last dense block, and the later half of the one before it."""
OTHER_BLOCKS_TUNED = 4
FROZEN = {"pretrain_rounds": 8, "footage_frames": 16, "anchors_a_clip": 2, "three_channels": False}


class Options(RecipeOptions):
    """The `recipe_options` of `triplet`, and its defaults for the study's own keys."""

    pretrain_rounds: int = Field(ROUNDS, ge=0, le=1000, description="on clips, without labels")
    pretrain_rate: float = Field(
        1e-4, gt=0, le=1, description="its learning rate, which falls to half along a cosine"
    )
    loss: Annotated[Literal["hard-triplet", "infonce"], KEYWORD] = Field(
        "hard-triplet", description="what pre-training minimises"
    )
    stride: int = Field(5, ge=1, le=100, description="frames from one anchor to the next")
    footage_frames: int = Field(
        64, ge=4, le=256, description="the most such frames that are cached for one clip"
    )
    least_ssim: float = Field(
        0.35, ge=-1, le=1, description="a frame less like the last one kept is dropped"
    )
    anchors_a_clip: int = Field(
        1, ge=1, le=256, description="the most anchors that one pass draws from a clip"
    )
    anchors_a_step: int = Field(4, ge=2, le=64, description="each comes with 16 positives")
    negatives: int = Field(32, ge=3, le=512, description="for each anchor, from other patients")
    margin: float = Field(0.5, gt=0, le=2, description="of the triplet loss, in cosine distance")
    temperature: float = Field(0.1, ge=0.01, le=1, description="of InfoNCE")
    weight_decay: float = Field(5e-4, ge=0, le=1, description="in pre-training")
    embedding_width: int = Field(1024, ge=8, le=4096, description="of what the loss compares")
    three_channels: bool = Field(
        True, description="the input is the grey image, a fuzzy enhancement and a bilateral filter"
    )

    learns_unlabelled: ClassVar[bool] = True
    descends: ClassVar[bool] = True
    PAPER: ClassVar[Settings] = {
        "model": "densenet169",
        "image_size": 224,
        "optimiser": "sgd",
        "learning_rate": 1e-3,
        "augmentation": "mirror-and-turn",
        # The paper's 200 epochs. Each round's sum is kept on disk, so a round has several.
        "rounds": 40,
        "local_epochs": 5,
        "recipe_options": {
            "pretrain_rate": 1e-3,
            "footage_frames": 256,
            "anchors_a_clip": 256,
            "anchors_a_step": 8,
            "negatives": 111,
            "three_channels": True,
        },
    }

    @classmethod
    def settings(cls, written: Settings) -> Settings:
        """`standard`'s, unless the study rules out its frozen backbone or that backbone's input."""
        usual, options = frozen_settings(written), written.get("recipe_options")
        if usual and not (isinstance(options, dict) and is_on(options.get("three_channels"))):
            return {**usual, "recipe_options": FROZEN}
        traits = standard.modality_of(written).traits
        is_tissue = traits.crop == "scan" and traits.augmentation.mirror
        architecture = str(written.get("model", MODEL)).partition(".")[0]
        rate = 1e-4 if standard.is_pretrained(written) else 1e-3
        return {
            "model": MODEL,
            "image_size": 128,
            "trainable": f"last-{DENSE_LAYERS_TUNED.get(architecture, OTHER_BLOCKS_TUNED)}",
            "rounds": ROUNDS,
            "learning_rate": rate,
            "augmentation": "mirror-and-turn" if is_tissue else "full",
            "recipe_options": {
                "pretrain_rounds": written.get("rounds", ROUNDS),
                "pretrain_rate": rate,
                # The three channels are made from grey.
                "three_channels": not traits.in_colour,
            },
        }

    def faults(self, study: Study) -> Iterator[str]:
        if study.folds and self.three_channels:
            yield "'three_channels' is for a backbone that pre-trains: leave it out, or 'folds'"

    def has_standard_features(self, study: Study) -> bool:
        return bool(study.folds)
