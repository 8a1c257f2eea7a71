"""The list that a data manager works through, most urgent first."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from fedward_client.data.dataset import Notice, Skipped
from fedward_client.data.labels.site_file import SiteFile
from fedward_core.files import write_atomic, write_csv

MUST_FIX, LOOK_AT, LEFT_OUT = "must fix", "look at", "left out"


class Fix(NamedTuple):
    """One line of the fix list."""

    action: str
    row: str
    file: str
    problem: str
    remedy: str

    @classmethod
    def about(cls, action: str, item: Skipped | Notice, problem: str) -> "Fix":
        return cls(action, " and ".join(map(str, item.rows)), item.file, problem, item.remedy)


def write_fix_list(path: Path, fixes: Sequence[Fix]) -> None:
    write_csv(path, Fix._fields, fixes, bom=True)


def write_exclusions(path: Path, blocking: Sequence[Skipped], site: SiteFile) -> None:
    """The site file as it is, and every loss accepted. It does nothing until a person adopts it."""
    if not blocking:
        path.unlink(missing_ok=True)
        return
    content = site.portable_keys()
    content["exclude"] = list(dict.fromkeys([*site.exclude, *(skip.file for skip in blocking)]))
    heading = (
        "# A whole site file that goes on without everything that must be fixed. Delete the lines\n"
        "# of what you will fix, then save it as FOLDER/site.yaml or pass it with --site-file.\n"
    )
    text = yaml.safe_dump(content, allow_unicode=True, sort_keys=False)
    write_atomic(path, heading + text, private=True)
