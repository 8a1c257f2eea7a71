"""Strategies and networks that other installed packages offer, through entry points."""

from importlib import metadata
from typing import Any, Literal

from fedward_core.errors import FedwardError

Kind = Literal["strategies", "networks"]


def installed(kind: Kind) -> list[str]:
    return sorted(metadata.entry_points(group=f"fedward.{kind}").names)


def load(kind: Kind, name: str) -> Any:
    """A study names a plug-in and never carries one, so only what is installed here can run."""
    entry = metadata.entry_points(group=f"fedward.{kind}")[name]
    try:
        return entry.load()
    except Exception as error:
        raise FedwardError(
            f"The plug-in '{name}' ({entry.value}) failed to load: {error}",
            "Install its package again, in the environment that holds fedward.",
        ) from error
