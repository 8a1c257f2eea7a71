"""The options of `chdnet`. docs/recipes/chdnet.md says which values are the paper's."""

import re
from collections.abc import Iterator
from typing import ClassVar

from pydantic import Field

from fedward_core.errors import did_you_mean
from fedward_core.study.config import Study
from fedward_strategies.recipes.base.frozen import frozen_settings
from fedward_strategies.recipes.base.options import RecipeOptions, Settings, is_on

SHARED, NO_DETECTOR = "shared", "none"
_SOUNDS_NORMAL = (
    r"normal|healthy|regular|control|negative|absent|intact|none",
    r"not?([\W_].*)?",
    r"benign",
)
"""The surest first."""
FROZEN = {"find_lesions": True, "clip_frames": 16}
"""Beside `standard`'s. A defect that lasts a sixteenth of a loop is always among the frames."""
FINE_TUNED = {"model": "resnet18", "image_size": 128, "clip_frames": 32, "learning_rate": 3e-4}


class Options(RecipeOptions):
    """The `recipe_options` of `chdnet`, and its defaults for the study's own keys."""

    descends: ClassVar[bool] = True
    PAPER: ClassVar[Settings] = {
        "model": FINE_TUNED["model"],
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
        description="what finds boxes: shared (the classifier's backbone), a timm name, or none",
    )
    detector_rounds: int | None = Field(
        None, ge=1, le=1000, description="the detector's rounds; unset, as many as 'rounds'"
    )
    detector_rate: float = Field(1e-4, gt=0, le=0.01, description="the detector's learning rate")
    box_threshold: float = Field(0.3, gt=0, lt=1, description="the least score of a box shown")

    @classmethod
    def settings(cls, written: Settings) -> Settings:
        """`standard`'s, unless the study rules out a frozen transformer and its descended head."""
        usual = frozen_settings(written)
        # The normal class is settled here, so that a site reads it in the charter.
        own = {"tsne": True, "recipe_options": {"normal": _normal_class(written)}}
        return {**({**usual, **FROZEN} if usual else FINE_TUNED | {"noise_sweep": True}), **own}

    def faults(self, study: Study) -> Iterator[str]:
        if study.is_frozen and not (study.folds and study.find_lesions):
            yield (
                "chdnet trains a head alone only as it does by default: leave out 'model', "
                "'strategy', 'folds' and 'find_lesions', or write 'trainable: last-1'"
            )
        if not study.multi_label and self.normal not in (None, *study.classes):
            hint = did_you_mean(self.normal or "", study.classes)
            yield f"the option 'normal' must be one of the classes.{hint}".removesuffix(".")

    def has_faster_rcnn(self, study: Study) -> bool:
        """A frozen backbone's shared boxes come from its maps instead."""
        return self.detector != NO_DETECTOR and not (study.is_frozen and self.detector == SHARED)

    def defects(self, study: Study) -> list[int]:
        """Indices into the study's classes."""
        named = enumerate(study.classes)
        return [index for index, name in named if study.multi_label or name != self.normal]


def _normal_class(written: Settings) -> str | None:
    classes = written.get("classes")
    if is_on(written.get("multi_label")) or not isinstance(classes, list | tuple):
        return None
    names = [name.strip() for name in classes if isinstance(name, str)]
    alike = ([n for n in names if re.fullmatch(each, n, re.I)] for each in _SOUNDS_NORMAL)
    found = next(filter(None, alike), [])
    # A wrong guess would leave a disease without key frames and boxes.
    return found[0] if len(found) == 1 else None
