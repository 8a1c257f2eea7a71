"""One folder a recipe: `plan` has its stages, `model` its networks, `site` its vectors.

Each is imported only when it is asked for, so that a plan needs no PyTorch.
"""

from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from fedward_core.charter import MIN_COHORT, Charter
from fedward_core.local import LocalSite
from fedward_core.study import Study
from fedward_core.weights import Layout, Weights
from fedward_strategies.driver import Stage
from fedward_strategies.recipes.standard.plan import Plan

if TYPE_CHECKING:
    from fedward_strategies.recipes.standard.model import Network
    from fedward_strategies.recipes.standard.site import Vectors


def plan_of(study: Study, layout: Layout) -> Plan:
    plan: Plan = _module(study, "plan").Plan(study, layout)
    return plan


def network_of(
    study: Study, weights: Weights | None = None, *, fetch_pretrained: bool = False
) -> "Network":
    network: Network = _module(study, "model").Network(study, fetch_pretrained=fetch_pretrained)
    if weights is not None:
        network.write_weights(weights)
    return network


def vectors_of(site: LocalSite, study: Study, layout: Layout) -> "Vectors":
    vectors: Vectors = _module(study, "site").Vectors(site, study, layout)
    return vectors


def stages_of(charter: Charter) -> list[Stage]:
    return plan_of(charter.study, charter.layout).stages(charter.min_cohort, charter.base is None)


def draw_up_charter(
    study: Study,
    coordinator: str,
    sites: Mapping[str, str],
    layout: Layout,
    initial_weights: str,
    min_cohort: int = MIN_COHORT,
    quorum: int | None = None,
    base: str | None = None,
) -> Charter:
    stages = plan_of(study, layout).stages(min_cohort, base is None)
    return Charter(
        study=study.shared(),
        coordinator=coordinator,
        sites=dict(sites),
        quorum=len(sites) if quorum is None else quorum,
        min_cohort=min_cohort,
        plan=tuple((stage.name, stage.rounds) for stage in stages),
        layout=layout,
        initial_weights=initial_weights,
        base=base,
    )


def _module(study: Study, name: str) -> Any:
    """What a recipe leaves out is the standard one's."""
    own = f"{__name__}.{study.recipe}.{name}"
    return import_module(own if find_spec(own) else f"{__name__}.standard.{name}")
