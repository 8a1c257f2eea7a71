"""The table of recipes. A part is imported when it is asked for, so a plan needs no PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from fedward_core.errors import InputError
from fedward_core.protocol.messages import PROTOCOL
from fedward_core.study.charter import Charter
from fedward_core.study.config import Study
from fedward_core.training.weights import Layout, Weights
from fedward_strategies.recipes.base.options import RecipeOptions
from fedward_strategies.tasks import Part, task_part

if TYPE_CHECKING:
    from fedward_core.training.site import LocalSite
    from fedward_strategies.driver import Stage
    from fedward_strategies.nn.network import Network
    from fedward_strategies.recipes.base.plan import Plan
    from fedward_strategies.recipes.base.site import SiteRecipe
    from fedward_strategies.statistics.noise import Privacy


@dataclass(frozen=True)
class RecipeParts:
    """Where a recipe's classes are, within `fedward_strategies`."""

    options: str
    plan: str = "recipes.base.plan:Plan"
    network: str = "recipes.base.network:Network"
    site: str = "recipes.base.site:SiteRecipe"


def _whole(folder: str) -> RecipeParts:
    parts = ("options:Options", "plan:Plan", "model:Network", "site:SiteRecipe")
    return RecipeParts(*(f"recipes.{folder}.{part}" for part in parts))


RECIPES = {
    "standard": RecipeParts("recipes.standard.options:Options"),
    "chdnet": replace(_whole("chdnet"), network="recipes.chdnet.forms:network_for"),
    "triplet": replace(_whole("triplet"), network="recipes.triplet.model:network_for"),
    "manet": _whole("manet"),
    "fusion": replace(_whole("fusion"), network="recipes.fusion.model:network_for"),
    "mlicp": RecipeParts("recipes.mlicp.options:Options"),
}


def options_class(recipe: str, task: str = "classification") -> type[RecipeOptions]:
    kind: type[RecipeOptions] = task_part(task, "options") or _recipe_part(recipe, "options")
    return kind


def options_of(study: Study) -> RecipeOptions:
    try:
        return options_class(study.recipe, study.kind).of(study)
    except ValidationError as error:
        raise InputError(
            f"The study has options that the recipe {study.recipe} does not take here.",
            "Install the same version of fedward as the coordinator.",
        ) from error


def plan_of(study: Study, layout: Layout, privacy: "Privacy", protocol: int = PROTOCOL) -> "Plan":
    plan: Plan = _part(study, "plan")(study, layout, options_of(study), privacy, protocol)
    return plan


def plan_in(charter: Charter) -> "Plan":
    from fedward_strategies.statistics.noise import Privacy

    privacy = Privacy.of(charter.study, len(charter.sites), charter.min_cohort)
    return plan_of(charter.study, charter.layout, privacy, charter.protocol)


def stages_of(charter: Charter) -> list["Stage"]:
    from fedward_strategies.consortium.plan import consortium_stages

    plan = plan_in(charter)
    if charter.base:
        return plan.stages(charter.min_cohort, False)
    return consortium_stages(plan, charter.min_cohort)


def network_of(
    study: Study, weights: Weights | None = None, *, fetch_pretrained: bool = False
) -> "Network":
    network: Network = _part(study, "network")(study, fetch_pretrained=fetch_pretrained)
    if weights is not None:
        network.write_weights(weights)
    return network


def site_recipe_of(site: "LocalSite", plan: "Plan", stages: Sequence["Stage"]) -> "SiteRecipe[Any]":
    recipe: SiteRecipe[Any] = _part(plan.study, "site")(site, plan, stages)
    return recipe


def _part(study: Study, name: Part) -> Any:
    return task_part(study.kind, name) or _recipe_part(study.recipe, name)


def _recipe_part(recipe: str, name: str) -> Any:
    if recipe not in RECIPES:
        raise InputError(f"This version of fedward has no recipe '{recipe}'.", "Upgrade fedward.")
    return resolve_name(f"fedward_strategies.{getattr(RECIPES[recipe], name)}")
