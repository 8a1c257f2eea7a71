"""Multi-label classification with a conformal set for each label."""

from collections.abc import Iterator
from typing import ClassVar

from fedward_core.study.config import Study
from fedward_strategies.recipes.base.options import Settings
from fedward_strategies.recipes.standard import options as standard

CONFIDENCES = (0.95, 0.98)


class Options(standard.Options):
    """The `recipe_options` of `mlicp`, and its defaults for the study's own keys."""

    confidences: ClassVar[tuple[float, ...]] = (*standard.Options.confidences, *CONFIDENCES)
    PAPER: ClassVar[Settings] = {
        "model": "densenet121",
        "pretrained": False,
        "image_size": 224,
        "optimiser": "adam",
        "learning_rate": 0.01,
        "schedule": "constant",
        "batch_size": 32,
        "augmentation": "mirror",
        "rounds": 50,
    }

    @classmethod
    def settings(cls, written: Settings) -> Settings:
        return {**super().settings(written), "multi_label": True}

    def faults(self, study: Study) -> Iterator[str]:
        yield from super().faults(study)
        if not study.multi_label:
            yield "the recipe mlicp is for several labels an image: leave out 'multi_label'"
