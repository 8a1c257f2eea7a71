"""The patients who have withdrawn. Every reading of a site's data leaves them out."""

from pathlib import Path
from typing import Literal

from fedward_core.records import Hex32, Record

WITHDRAWN_FILE = "withdrawn.json"


class Withdrawn(Record):
    """The stored list of a site's withdrawn patients."""

    format: Literal[1] = 1
    ids: frozenset[str] = frozenset()
    files: frozenset[Hex32] = frozenset()
    """The hashes of their files, which stay out under any other name or id."""


def read_withdrawn(path: Path) -> Withdrawn:
    return Withdrawn.load(path) if path.exists() else Withdrawn()
