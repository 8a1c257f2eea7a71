"""What a data check found."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fedward_client.check.counts import Counts
from fedward_client.check.fix_list import LEFT_OUT, LOOK_AT, MUST_FIX, Fix
from fedward_client.check.meanings import ClassMeaning
from fedward_client.check.shortcuts import Shortcut
from fedward_client.data.dataset import Notice, Skipped


@dataclass(frozen=True)
class Checked:
    """The counts and findings of a data check, and the files that it wrote."""

    counts: Counts
    takes_part: Literal["with_labels", "pictures_only", "too_few"]
    refusal: Notice | None
    """Why a study would refuse the site even if no file had to be fixed."""
    skipped: Sequence[Skipped]
    notices: Sequence[Notice]
    meanings: Sequence[ClassMeaning]
    shortcuts: Sequence[Shortcut]
    report: Path
    fix_list: Path
    draft: Path | None
    """A site file that may mend the folder."""

    @property
    def ok(self) -> bool:
        """Whether a study would accept the folder, and lose no label."""
        return self.counts.used > 0 and not self.counts.blocking and not self.refusal

    @property
    def fixes(self) -> list[Fix]:
        """The most urgent first."""
        return [
            *(Fix.about(MUST_FIX, skip, skip.reason) for skip in self.skipped if skip.blocking),
            *([Fix.about(MUST_FIX, self.refusal, self.refusal.text)] if self.refusal else []),
            *(Fix.about(LOOK_AT, notice, notice.text) for notice in self.notices),
            *(Fix.about(LEFT_OUT, skip, skip.reason) for skip in self.skipped if not skip.blocking),
        ]
