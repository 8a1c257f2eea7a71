"""Strategies and networks that other installed packages offer, through entry points."""

from importlib import machinery, metadata, util
from pathlib import Path
from typing import Any, Literal

from fedward_core.errors import FedwardError
from fedward_core.files import sha256

Kind = Literal["strategies", "networks"]


def installed(kind: Kind) -> list[str]:
    return sorted(metadata.entry_points(group=f"fedward.{kind}").names)


def code_digest(kind: Kind, name: str) -> str:
    """The hash of an entry point and of its top-level package's code, which is not imported."""
    entry = metadata.entry_points(group=f"fedward.{kind}")[name]
    spec = util.find_spec(entry.module.partition(".")[0])
    if spec is None or not (spec.submodule_search_locations or spec.origin):
        raise FedwardError(
            f"The plug-in '{name}' ({entry.value}) has no code.", "Install its package again."
        )
    suffixes = (*machinery.SOURCE_SUFFIXES, *machinery.EXTENSION_SUFFIXES)
    files = [
        (path.relative_to(folder).as_posix(), path)
        for folder in map(Path, spec.submodule_search_locations or ())
        for path in folder.rglob("*")
        if path.name.endswith(suffixes)
    ] or [("", Path(str(spec.origin)))]
    lines = (f"{sha256(path.read_bytes())} {within}" for within, path in sorted(files))
    return sha256("\n".join((entry.value, *lines)).encode())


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
