"""The list that a data manager works through, most urgent first."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from fedward_client.data.dataset import Notice, Skipped
from fedward_core.files import write_atomic, write_csv

MUST_FIX, LOOK_AT, LEFT_OUT = "must fix", "look at", "left out"


class Fix(NamedTuple):
    action: str
    row: str
    file: str
    problem: str
    remedy: str


def fixes(skipped: Sequence[Skipped], notices: Sequence[Notice]) -> list[Fix]:
    def fix(action: str, about: Skipped | Notice, problem: str) -> Fix:
        return Fix(action, " and ".join(map(str, about.rows)), about.file, problem, about.remedy)

    return [
        *(fix(MUST_FIX, skip, skip.reason) for skip in skipped if skip.blocking),
        *(fix(LOOK_AT, notice, notice.text) for notice in notices),
        *(fix(LEFT_OUT, skip, skip.reason) for skip in skipped if not skip.blocking),
    ]


def write_fix_list(path: Path, skipped: Sequence[Skipped], notices: Sequence[Notice]) -> None:
    write_csv(path, Fix._fields, fixes(skipped, notices), bom=True)


def write_exclusions(path: Path, blocking: Sequence[Skipped]) -> None:
    """The lines that would accept each loss. They do nothing until copied into the site file."""
    if not blocking:
        path.unlink(missing_ok=True)
        return
    names = list(dict.fromkeys(skip.file for skip in blocking))
    heading = "# To go on without any of these, copy its line into the site file.\n"
    write_atomic(
        path, heading + yaml.safe_dump({"exclude": names}, allow_unicode=True), private=True
    )
