"""How long work tells whoever is watching how far it has come."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with what is being done, the units done and the units in all."""


def silent(activity: str, done: int, total: int) -> None:
    """The progress callback of a caller that shows nothing."""
