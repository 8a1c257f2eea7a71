"""A strategy says how sites train within a round, and how their mean change moves the model."""

from pydantic import ValidationError

from fedward_core import plugins
from fedward_core.errors import InputError, did_you_mean
from fedward_core.study.config import Study
from fedward_core.training.weights import Layout
from fedward_strategies.strategy.base import Memory, Strategy
from fedward_strategies.strategy.client_side import FedBN, FedProx, Scaffold
from fedward_strategies.strategy.server_side import FedAdam, FedAvgM, FedYogi

__all__ = ["Memory", "Strategy", "strategy_of"]

BUILT_IN: dict[str, type[Strategy]] = {
    "fedavg": Strategy,
    "fedprox": FedProx,
    "fedavgm": FedAvgM,
    "fedadam": FedAdam,
    "fedyogi": FedYogi,
    "scaffold": Scaffold,
    "fedbn": FedBN,
}


def strategy_of(study: Study, layout: Layout) -> Strategy:
    kind = _kind(study.strategy)
    known = [name for name in kind.model_fields if name not in Strategy.model_fields]
    for name in sorted(study.strategy_options.keys() - known):
        raise InputError(
            f"The strategy {study.strategy} has no option '{name}'.{did_you_mean(name, known)}",
            f"Its 'strategy_options' are: {', '.join(known) or 'none'}.",
        )
    try:
        return kind(study=study, layout=layout, **study.strategy_options)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"The option '{'.'.join(map(str, first['loc']))}' of {study.strategy}: {first['msg']}.",
            "Correct 'strategy_options' in the study file.",
        ) from error


def _kind(name: str) -> type[Strategy]:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if name not in plugins.installed("strategies"):
        raise InputError(
            f"The study's strategy '{name}' is a plug-in that is not installed here.",
            "Install the package that provides it, as at the coordinator.",
        )
    kind = plugins.load("strategies", name)
    if not (isinstance(kind, type) and issubclass(kind, Strategy)):
        raise InputError(
            f"The plug-in '{name}' is not a strategy.",
            "Point its entry point at a subclass of fedward_strategies.strategy.Strategy.",
        )
    return kind
