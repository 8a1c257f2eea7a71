"""Each task's defaults for a study's keys, and the settings that it cannot work with."""

from collections.abc import Iterator
from typing import ClassVar

from fedward_core.records import as_keyword
from fedward_core.study.config import Study
from fedward_core.study.modality import Modality
from fedward_core.study.splits import Split
from fedward_strategies.recipes.base.options import RecipeOptions, Settings
from fedward_strategies.recipes.standard.options import modality_of, tuned_settings

EVERY_TASK = {"patience": 0, "personalise": False, "check_labels": False}
OUTLINES = {
    "model": "resnet18.a1_in1k",
    "image_size": 112,
    "rounds": 14,
    "batch_size": 8,
    "learning_rate": 1e-3,
}
LESIONS = {"rounds": 22}
"""A lesion varies far more in place, size and look than a heart's chamber does."""
LOOP_FRAMES = 64
_FOR_CLASSES_ONLY = (
    "multi_label",
    "epsilon",
    "find_lesions",
    "personalise",
    "check_labels",
    "noise_sweep",
    "tsne",
)


class TaskOptions(RecipeOptions):
    """What segmentation and regression have in common. They take no `recipe_options`."""

    def every_fault(self, study: Study) -> Iterator[str]:
        unusable = [f"'{key}'" for key in _FOR_CLASSES_ONLY if getattr(study, key)]
        unusable += ["'recipe'"] * (study.recipe != "standard")
        unusable += ["'preset'"] * (study.preset != "practical")
        unusable += ["'guarantee'"] * (study.guarantee != "per-class")
        unusable += ["'folds'"] * study.is_cross_fitted
        unusable += ["'strategy: fedbn'"] * (study.strategy == "fedbn")
        if unusable:
            yield f"only classification can use {', '.join(unusable)}: leave that out"
        yield from self.faults(study)


class SegmentationOptions(TaskOptions):
    """The defaults of `task: segmentation`."""

    spare_validation: ClassVar[Split] = Split.TRAIN

    @classmethod
    def settings(cls, written: Settings) -> Settings:
        return EVERY_TASK | OUTLINES | ({} if modality_of(written) is Modality.ECHO else LESIONS)

    def faults(self, study: Study) -> Iterator[str]:
        if study.trainable != "all":
            yield "outlines are learnt by the whole network: leave out 'trainable'"


class RegressionOptions(TaskOptions):
    """The defaults of `task: regression`, which reads the number off the standard backbone."""

    spare_validation: ClassVar[Split] = Split.CALIBRATION

    @classmethod
    def settings(cls, written: Settings) -> Settings:
        settings = tuned_settings(written) | EVERY_TASK
        is_frozen = as_keyword({**settings, **written}.get("trainable")) == "head"
        return settings | ({"strategy": "fedavg", "folds": 1} if is_frozen else {})

    def faults(self, study: Study) -> Iterator[str]:
        if study.is_frozen and not study.folds:
            yield "a frozen backbone's head is trained by gradient descent: leave out 'folds'"


class EjectionOptions(SegmentationOptions):
    """The defaults of `measure: ejection-fraction`."""

    # A promise about missed disease needs many calibration patients, and outlines need few.
    spare_validation: ClassVar[Split] = Split.CALIBRATION

    @classmethod
    def settings(cls, written: Settings) -> Settings:
        return {**super().settings(written), "clip_frames": LOOP_FRAMES, "unit": "exam"}

    def faults(self, study: Study) -> Iterator[str]:
        yield from super().faults(study)
        if study.modality is not Modality.ECHO:
            yield "an ejection fraction is measured on 'modality: echo'"
        if study.cutoff and not 1 < study.cutoff.number < 100:
            yield "an ejection fraction is in percent: write 'positive' like {at_most: 40}"
