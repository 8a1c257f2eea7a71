"""Draws up a charter. A site draws an offered one up again, and refuses it if it differs."""

from collections.abc import Mapping

from fedward_core import plugins
from fedward_core.errors import InputError
from fedward_core.protocol.messages import PROTOCOL
from fedward_core.study.charter import MIN_COHORT, Charter
from fedward_core.study.config import STRATEGIES, Study
from fedward_core.training.weights import Layout
from fedward_strategies.recipes import stages_of
from fedward_strategies.strategy import strategy_of


def draw_up_charter(
    study: Study,
    coordinator: str,
    sites: Mapping[str, str],
    layout: Layout,
    initial_weights: str,
    min_cohort: int = MIN_COHORT,
    quorum: int | None = None,
    base: str | None = None,
    unknown_weights: bool = False,
) -> Charter:
    strategy_of(study, layout)  # Refuses a missing plug-in or a wrong option before any approval.
    # `Study` allows this, since first-edition releases have it. Their trainer no longer runs.
    if study.epsilon and study.rounds and not study.folds and base is None:
        raise InputError(
            "The study has an 'epsilon', and averages updates, which no epsilon covers.",
            "Leave 'edition' and 'folds' out of the study file.",
        )
    unplanned = Charter(
        protocol=PROTOCOL,
        study=study.shared(),
        coordinator=coordinator,
        sites=dict(sites),
        quorum=len(sites) if quorum is None else quorum,
        min_cohort=min_cohort,
        plan=(),
        layout=layout,
        initial_weights=initial_weights,
        base=base,
        unknown_weights=unknown_weights,
        plugins=installed_plugins(study),
    )
    plan = tuple((stage.name, stage.rounds) for stage in stages_of(unplanned))
    return unplanned.model_copy(update={"plan": plan})


def installed_plugins(study: Study) -> dict[plugins.Kind, str]:
    """The hash of each plug-in that the study names, as it is installed on this machine."""
    return {
        kind: plugins.code_digest(kind, name)
        for kind, name in plugin_names(study).items()
        if not (kind == "strategies" and name in STRATEGIES) and name in plugins.installed(kind)
    }


def plugin_names(study: Study) -> dict[plugins.Kind, str]:
    """The study's keys that may name a plug-in."""
    return {"strategies": study.strategy, "networks": study.model}
