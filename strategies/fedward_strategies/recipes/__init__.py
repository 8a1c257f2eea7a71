"""One folder a recipe: `plan` has its stages, `model` its networks, `site` its vectors."""

from collections.abc import Mapping

from fedward_core.charter import MIN_COHORT, Charter
from fedward_core.study import Study
from fedward_core.weights import Layout
from fedward_strategies.driver import Stage
from fedward_strategies.recipes.standard import plan

_PLANS = {"standard": plan.stages}


def stages_of(charter: Charter) -> list[Stage]:
    study = charter.study
    return _PLANS[study.recipe](study, charter.layout, charter.min_cohort, charter.base is None)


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
    stages = _PLANS[study.recipe](study, layout, min_cohort, base is None)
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
