"""A recipe's `recipe_options`, and the settings that it gives a study."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

from pydantic import TypeAdapter, ValidationError

from fedward_core.records import Record
from fedward_core.study.config import Study
from fedward_core.study.splits import Split

Settings = Mapping[str, Any]


class RecipeOptions(Record):
    """A subclass's fields are the recipe's options. Their descriptions are shown for consent."""

    PRACTICAL: ClassVar[Settings] = {}
    """The recipe's defaults for the study's own keys."""
    PAPER: ClassVar[Settings] = {}
    """What `preset: paper` changes in those. It may hold `recipe_options` too."""
    learns_unlabelled: ClassVar[bool] = False
    descends: ClassVar[bool] = False
    """Whether it can train a frozen backbone's head by noisy gradient descent."""
    allows_epsilon: ClassVar[bool] = False
    """Whether it descends, and has no sum that `epsilon` leaves uncovered."""
    spare_validation: ClassVar[Split] = Split.VALIDATION
    """The split that patients drawn for validation serve, unless training may stop early."""
    why_no_export: ClassVar[str] = ""
    """What its prediction does that an ONNX graph of one frame at a time cannot, if anything."""
    confidences: ClassVar[tuple[float, ...]] = (0.8, 0.9, 0.95)
    """Those at which it is evaluated, beside the study's own."""

    @classmethod
    def of(cls, study: Study) -> Self:
        return cls.model_validate(study.recipe_options)

    @classmethod
    def settings(cls, written: Settings) -> Settings:
        """The defaults for a study as it is written, which is not validated yet."""
        return cls.PRACTICAL

    def faults(self, study: Study) -> Iterator[str]:
        """Settings that the recipe cannot work with, each with what to write."""
        yield from ()

    def every_fault(self, study: Study) -> Iterator[str]:
        """The recipe's own `faults`, and those that any recipe can have."""
        yield from self.faults(study)
        if study.preset == "paper" and not self.PAPER:
            yield f"the recipe {study.recipe} comes from no paper: leave out 'preset'"
        if (study.folds or study.find_lesions) and not (self.descends or self.allows_epsilon):
            yield f"the recipe {study.recipe} takes neither 'folds' nor 'find_lesions'"
        if study.epsilon and study.rounds and not self.allows_epsilon:
            yield f"the recipe {study.recipe} cannot be private: leave out 'epsilon'"
        elif study.epsilon and self.attends(study) and not study.start_from:
            yield "'epsilon' does not cover attention: leave out one of them"

    def attends(self, study: Study) -> bool:
        """Whether a frozen transformer's head also reads where a first head points."""
        return False

    def has_standard_features(self, study: Study) -> bool:
        """Whether the same frozen weights give `standard`'s, so that a site keeps them once."""
        return False

    def reported_confidences(self, study: Study) -> list[float]:
        return sorted({*self.confidences, study.confidence})


def can_attend(study: Study) -> bool:
    """Attention follows the weights that a descended first head gives to channels' maxima."""
    return bool(study.folds) and "max" in study.pooling


def is_on(written: object) -> bool:
    """Whether it is anything but false, zero or empty. A study file's values are still text."""
    try:
        return TypeAdapter(bool).validate_python(written)
    except ValidationError:
        return bool(written)
