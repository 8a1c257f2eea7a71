"""From a study as a coordinator writes it to a `Study`, with its recipe's defaults filled in."""

from pathlib import Path
from typing import Any

from pydantic import JsonValue, ValidationInfo, field_validator, model_validator

from fedward_core import plugins
from fedward_core.errors import InputError, did_you_mean
from fedward_core.files import typed_path
from fedward_core.records import as_keyword
from fedward_core.study.config import EDITION, STRATEGIES, Study
from fedward_core.yaml_file import read_yaml
from fedward_strategies.consortium.hub import with_backbone
from fedward_strategies.consortium.plan import consortium_faults
from fedward_strategies.consortium.start_from import misfits, with_release_defaults
from fedward_strategies.consortium.sweep import with_first_values
from fedward_strategies.recipes import RECIPES, options_class


class _WrittenStudy(Study):
    """Stricter than a stored study, which must open where its plug-in is not installed."""

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, written: Any, info: ValidationInfo) -> Any:
        if not isinstance(written, dict):
            return written
        written = with_first_values(written)
        if written.get("start_from") is not None:
            return with_release_defaults(written, info.context or Path())
        written = with_backbone(written, info.context or Path())
        recipe = as_keyword(written.get("recipe", "standard"))
        if not isinstance(recipe, str) or recipe not in RECIPES:
            return written
        kind = options_class(recipe, str(as_keyword(written.get("measure") or written.get("task"))))
        preset = dict(kind.PAPER) if as_keyword(written.get("preset")) == "paper" else {}
        layers = [{"edition": EDITION}, dict(kind.settings(preset | written)), preset, written]
        if as_keyword(written.get("strategy")) == "fedbn":
            layers.insert(-1, {"patience": 0})
        fields = {key: value for layer in layers for key, value in layer.items()}
        if isinstance(fields.get("recipe_options"), dict):
            options = (layer.get("recipe_options", {}).items() for layer in layers)
            fields["recipe_options"] = {key: value for each in options for key, value in each}
        return fields

    @field_validator("recipe")
    @classmethod
    def _known_recipe(cls, name: str) -> str:
        if name not in RECIPES:
            raise ValueError(f"write one of {', '.join(RECIPES)}")
        return name

    @field_validator("recipe_options")
    @classmethod
    def _known_options(cls, given: dict[str, JsonValue], info: ValidationInfo) -> Any:
        if (recipe := info.data.get("recipe")) is None:
            return given
        kind = options_class(recipe, info.data.get("measure") or info.data.get("task", ""))
        if unknown := sorted(given.keys() - kind.model_fields):
            known = f" Its options are: {', '.join(kind.model_fields) or 'none'}."
            hint = (did_you_mean(unknown[0], kind.model_fields) or known).removesuffix(".")
            raise ValueError(f"the recipe {recipe} has no option '{unknown[0]}'.{hint}")
        # An older release lacks the newer options, and a study that starts from it must too.
        is_inherited = info.data.get("edition") != EDITION
        return kind.model_validate(given).model_dump(mode="json", exclude_unset=is_inherited)

    @field_validator("strategy")
    @classmethod
    def _installed(cls, name: str) -> str:
        if name not in STRATEGIES and name not in (added := plugins.installed("strategies")):
            known = [*STRATEGIES, *added]
            raise ValueError(f"write one of {', '.join(known)}, or install its plug-in")
        return name

    def model_post_init(self, context: object) -> None:
        if faults := list(misfits(self)) or list(consortium_faults(self)):
            raise ValueError("; ".join(faults))
        if faults := list(options_class(self.recipe, self.kind).of(self).every_fault(self)):
            raise ValueError("; ".join(faults))
        super().model_post_init(context)


def new_study(**written: Any) -> Study:
    """The study with these keys, and the recipe's defaults for the rest."""
    return Study(**dict(_WrittenStudy(**written)))


def read_study(path: Path) -> Study:
    fields = dict(read_yaml(path, _WrittenStudy, "study file"))
    if fields["edition"] != EDITION and not fields["start_from"]:
        raise InputError(f"{path} sets 'edition', which fedward chooses.", "Take that line out.")
    if isinstance(fields["pretrained"], str) and not fields["backbone"]:
        weights = path.parent / typed_path(fields["pretrained"])
        fields["pretrained"] = str(weights.resolve())
    return Study(**fields)
