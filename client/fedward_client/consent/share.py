"""Whether a site is most of a study's sums, which the count shows before anything else leaves."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from fedward_client.home import StudyFolder
from fedward_core.errors import InputError
from fedward_core.records import Record
from fedward_core.study.splits import Split

if TYPE_CHECKING:
    from fedward_strategies.driver import Count

log = logging.getLogger(__name__)


class Share(Record):
    """This site's patients among all in a study. Stored only if they are more than half."""

    format: Literal[1] = 1
    own: int
    total: int

    def __str__(self) -> str:
        return (
            f"This site has about {self.own / self.total:.0%} of the study's patients ({self.own} "
            f"of about {self.total}), so each sum is mostly its own update and figures, with noise."
        )


def share_of(folder: StudyFolder) -> Share | None:
    return Share.load(_path(folder)) if _path(folder).exists() else None


def note_share(folder: StudyFolder, counts: Mapping[Split, "Count"]) -> None:
    from fedward_client.data.patients import Patients  # `site status` loads no NumPy.

    if _path(folder).exists() or not folder.patients.exists():
        return
    own = sum(each.split in counts for each in Patients.load(folder.patients).patients)
    total = max(own, sum(count.patients for count in counts.values()))
    if 2 * own > total:
        share = Share(own=own, total=total)
        share.save(_path(folder))
        log.warning("%s", share)


def require_small_share(folder: StudyFolder, max_share: float) -> None:
    if (share := share_of(folder)) and share.own > max_share * share.total:
        raise InputError(
            f"{share} Its policy allows {max_share:.0%}, so nothing but the count has left.",
            "Raise 'max_share' in the policy file, and the study goes on. Or decline it.",
        )


def _path(folder: StudyFolder) -> Path:
    return folder.path / "share.json"
