"""Each recipe's `recipe_options`, and the settings that it gives a study. One module a recipe."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from fedward_core.records import Record

if TYPE_CHECKING:
    from fedward_core.study import Study

Recipe = Literal["standard", "chdnet", "triplet", "manet", "fusion", "mlicp"]
Settings = Mapping[str, Any]


class RecipeOptions(Record):
    """A subclass's fields are the recipe's options. Their descriptions are shown for consent."""

    PRACTICAL: ClassVar[Settings] = {}
    """The recipe's defaults for the study's own keys."""
    PAPER: ClassVar[Settings] = {}
    """What `preset: paper` changes in those. It may hold `recipe_options` too."""
    learns_unlabelled: ClassVar[bool] = False
    allows_epsilon: ClassVar[bool] = False
    why_no_export: ClassVar[str] = ""
    """What its prediction does that an ONNX graph of one frame at a time cannot, if anything."""
    confidences: ClassVar[tuple[float, ...]] = ()
    """Those at which it is evaluated, beside the usual."""

    @classmethod
    def of(cls, study: "Study") -> Self:
        return cls.model_validate(study.recipe_options)

    @classmethod
    def settings(cls, written: Settings) -> Settings:
        """The defaults for a study as it is written, which is not validated yet."""
        return cls.PRACTICAL

    def faults(self, study: "Study") -> Iterator[str]:
        """Settings that the recipe cannot work with, each with what to write."""
        yield from ()


def options_class(recipe: str) -> type[RecipeOptions]:
    options: type[RecipeOptions] = import_module(f"{__name__}.{recipe}").Options
    return options
