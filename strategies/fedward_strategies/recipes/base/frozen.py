"""When a recipe builds on the standard recipe's frozen backbone."""

from pydantic import TypeAdapter, ValidationError

from fedward_strategies.recipes.base.options import Settings
from fedward_strategies.recipes.standard import options as standard


def frozen_settings(written: Settings) -> Settings:
    """The standard defaults, or none if the study names another model or way of training."""
    settings = standard.Options.settings(written)
    # Without a `model`, a weights file is for the recipe's own fine-tuned network.
    is_file = "model" not in written and str(written.get("pretrained")).endswith(".safetensors")
    is_chosen = is_on(written.get("folds", "model" in settings and not is_file))
    return settings if settings.get("folds") and is_chosen else {}


def is_on(written: object) -> bool:
    """Whether a switch is true or a count is not zero. A study file's values are still text."""
    try:
        return TypeAdapter(bool).validate_python(written)
    except ValidationError:
        return bool(written)
