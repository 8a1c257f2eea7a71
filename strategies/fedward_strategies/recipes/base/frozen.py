"""When a recipe builds on the standard recipe's frozen backbone."""

from fedward_strategies.recipes.base.options import Settings, is_on
from fedward_strategies.recipes.standard import options as standard


def frozen_settings(written: Settings) -> Settings:
    """The standard defaults, or none if the study names another model or way of training."""
    settings = dict(standard.Options.settings(written))
    settings.pop("recipe_options", None)
    is_chosen = is_on(written.get("folds", "model" in settings))
    return settings if settings.get("folds") and is_chosen else {}
