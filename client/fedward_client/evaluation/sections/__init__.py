"""Results that only some studies have. A site works them out from a release, and keeps them.

The site's report shows them, and so does a simulation's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
from markupsafe import Markup

from fedward_client.recipes import site_part
from fedward_core.arrays import Flags
from fedward_core.records import Record
from fedward_core.study.release import Manifest

if TYPE_CHECKING:
    from fedward_client.calibration.site import SiteCalibration
    from fedward_client.data.study_data import StudyData
    from fedward_client.home import StudyFolder
    from fedward_client.training.learner import Learner

_GENERAL = (
    "fedward_client.consortium.starting:StartComparison",
    f"{__name__}.noise_sweep:NoiseSweep",
    f"{__name__}.tsne:Tsne",
)


@dataclass(frozen=True)
class FinishedStudy:
    """What a section of the report is worked out from."""

    manifest: Manifest
    data: "StudyData"
    learner: "Learner"
    """It holds the release's model."""
    calibration: "SiteCalibration"


class ReportSection(Record):
    """A part of a site's report that only some studies have."""

    FILE: ClassVar[str]
    """The name that it is stored under."""

    format: Literal[1] = 1

    @classmethod
    def measure(cls, finished: FinishedStudy) -> Self | None:
        """None if the study does not ask for it."""
        raise NotImplementedError

    def html(self, manifest: Manifest) -> str:
        """A part of a page, which begins with an `<h3>`."""
        raise NotImplementedError


def save_sections(folder: "StudyFolder", finished: FinishedStudy) -> None:
    for path, kind in _kinds(folder, finished.manifest):
        if appendix := kind.measure(finished):
            appendix.save(path, private=True)


def sections_in(folder: "StudyFolder", manifest: Manifest) -> list[Markup]:
    stored = (kind.load(path) for path, kind in _kinds(folder, manifest) if path.exists())
    return [Markup(each.html(manifest)) for each in stored]


def evenly(count: int, most: int) -> Flags:
    """(count,) Which examples to look at, where all of them would take long."""
    return np.isin(np.arange(count), np.linspace(0, count - 1, most).round())


def _kinds(folder: "StudyFolder", manifest: Manifest) -> Iterator[tuple[Path, type[ReportSection]]]:
    own = site_part(manifest.charter.study.recipe, "section")
    for kind in filter(None, [own, *map(resolve_name, _GENERAL)]):
        yield folder.path / "appendices" / f"{kind.FILE}.json", kind
