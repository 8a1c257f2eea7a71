"""Whether a site is most of a study's sums, which the count shows before anything else leaves."""

import logging
from pathlib import Path
from typing import Literal

from fedward_client.home import SiteHome, StudyFolder
from fedward_core.errors import InputError
from fedward_core.protocol.messages import Code, Refusal
from fedward_core.records import Record

log = logging.getLogger(__name__)


class Share(Record):
    """This site's part of the patients that a study learns from. Stored if over half."""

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


def check_share(home: SiteHome, folder: StudyFolder, own: int, counted: int) -> None:
    """Before any sum after the count. `counted` is the count's noisy total of the same patients."""
    if 2 * own <= counted:
        return
    if not _path(folder).exists():
        share = Share(own=own, total=max(own, counted))
        share.save(_path(folder))
        log.warning("%s", share)
    try:
        require_small_share(folder, home.policy().max_share)
    except InputError as error:
        raise Refusal(Code.NOT_APPROVED, f"{error.cause} {error.remedy}") from error


def require_small_share(folder: StudyFolder, max_share: float) -> None:
    if (share := share_of(folder)) and share.own > max_share * share.total:
        raise InputError(
            f"{share} Its policy allows {max_share:.0%}, so nothing but the count has left.",
            "Raise 'max_share' in the policy file, and the study goes on. Or decline it.",
        )


def _path(folder: StudyFolder) -> Path:
    return folder.path / "share.json"
