"""The options of `chdnet`. docs/recipes/chdnet.md says which values are the paper's."""

import re
from collections.abc import Iterator
from typing import ClassVar

from pydantic import Field

from fedward_core.errors import did_you_mean
from fedward_core.study.config import Study
from fedward_strategies.recipes.base.options import RecipeOptions, Settings

SHARED, NO_DETECTOR = "shared", "none"
_SOUNDS_NORMAL = (
    r"normal|healthy|regular|control|negative|absent|intact|none",
    r"not?([\W_].*)?",
    r"benign",
)
"""The surest first."""


class Options(RecipeOptions):
    """The `recipe_options` of `chdnet`, and its defaults for the study's own keys."""

    PRACTICAL: ClassVar[Settings] = {
        "model": "resnet18",
        "image_size": 128,
        "clip_frames": 32,
        "learning_rate": 3e-4,
        "noise_sweep": True,
        "tsne": True,
    }
    PAPER: ClassVar[Settings] = {
        "image_size": 224,
        "clip_frames": 64,
        "rounds": 30,
        "recipe_options": {"detector": "resnet50"},
    }
    why_no_export: ClassVar[str] = "it weighs a clip's frames and averages dropout passes"

    normal: str | None = Field(
        None, max_length=100, description="the class that is no defect, if there is one"
    )
    feedback: int = Field(1, ge=0, le=4, description="repeats of the feedback cell; 0 for none")
    learned_variance: bool = Field(True, description="whether the loss has a learned variance")
    passes: int = Field(30, ge=2, le=200, description="MC-dropout passes behind a prediction")
    key_frames: int = Field(3, ge=1, le=8, description="key frames chosen for each defect")
    detector: str = Field(
        SHARED,
        pattern=r"^[\w.-]{1,100}$",
        description="the detector's backbone: shared (the classifier's), a timm name, or none",
    )
    detector_rounds: int | None = Field(
        None, ge=1, le=1000, description="the detector's rounds; unset, as many as 'rounds'"
    )
    detector_rate: float = Field(1e-4, gt=0, le=0.01, description="the detector's learning rate")
    box_threshold: float = Field(0.3, gt=0, lt=1, description="the least score of a box shown")

    @classmethod
    def settings(cls, written: Settings) -> Settings:
        """The normal class is settled here, so that a site reads it in the charter."""
        classes = written.get("classes")
        if written.get("multi_label") is True or not isinstance(classes, list | tuple):
            return cls.PRACTICAL
        names = [name.strip() for name in classes if isinstance(name, str)]
        alike = ([n for n in names if re.fullmatch(each, n, re.I)] for each in _SOUNDS_NORMAL)
        found = next(filter(None, alike), [])
        # A wrong guess would leave a disease without key frames and boxes.
        normal = found[0] if len(found) == 1 else None
        return {**cls.PRACTICAL, "recipe_options": {"normal": normal}}

    def faults(self, study: Study) -> Iterator[str]:
        if study.is_frozen:
            yield "chdnet trains more than a head: write 'trainable: last-1', or leave it out"
        if not study.multi_label and self.normal not in (None, *study.classes):
            hint = did_you_mean(self.normal or "", study.classes)
            yield f"the option 'normal' must be one of the classes.{hint}".removesuffix(".")

    def defects(self, study: Study) -> list[int]:
        """Indices into the study's classes."""
        named = enumerate(study.classes)
        return [index for index, name in named if study.multi_label or name != self.normal]
