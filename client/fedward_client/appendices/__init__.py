"""Results that only some studies have. A site works them out from a release, and keeps them.

Each module here has an `Appendix` subclass as `APPENDIX`, and a template of the module's name.
The site's report shows them, and so does a simulation's.
"""

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from markupsafe import Markup

from fedward_core.local import Flags
from fedward_core.records import Record
from fedward_core.release import Manifest

if TYPE_CHECKING:
    from fedward_client.home import StudyFolder
    from fedward_client.site_calibration import SiteCalibration
    from fedward_client.study_data import StudyData
    from fedward_client.training.learner import Learner


@dataclass(frozen=True)
class Finished:
    manifest: Manifest
    data: "StudyData"
    learner: "Learner"
    """It holds the release's model."""
    calibration: "SiteCalibration"


class Appendix(Record):
    format: Literal[1] = 1

    @classmethod
    def measure(cls, finished: Finished) -> Self | None:
        """None if the study does not ask for it."""
        raise NotImplementedError

    def html(self, manifest: Manifest) -> str:
        """A part of a page, which begins with an `<h3>`."""
        raise NotImplementedError


def save_appendices(folder: "StudyFolder", finished: Finished) -> None:
    for path, kind in _kinds(folder):
        if appendix := kind.measure(finished):
            appendix.save(path, private=True)


def appendices_in(folder: "StudyFolder", manifest: Manifest) -> list[Markup]:
    stored = (kind.load(path) for path, kind in _kinds(folder) if path.exists())
    return [Markup(each.html(manifest)) for each in stored]


def evenly(count: int, most: int) -> Flags:
    """(count,) Which examples to look at, where all of them would take long."""
    return np.isin(np.arange(count), np.linspace(0, count - 1, most).round())


def _kinds(folder: "StudyFolder") -> Iterator[tuple[Path, type[Appendix]]]:
    for module in pkgutil.iter_modules(__path__):
        kind = import_module(f"{__name__}.{module.name}").APPENDIX
        yield folder.path / "appendices" / f"{module.name}.json", kind
