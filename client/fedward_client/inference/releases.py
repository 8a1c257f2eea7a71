"""The releases that a home can use, and which of them it monitors for drift."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from fedward_client.home import SiteHome, StudyFolder
from fedward_core.errors import FedwardError, InputError
from fedward_core.files import locked
from fedward_core.records import Record
from fedward_core.study.modality import Modality
from fedward_core.study.release import MANIFEST_FILE, Manifest, manifest_in

_OR_CALIBRATE = "A hospital that took no part runs: fedward calibrate RELEASE FOLDER --home HOME"


class InUse(Record):
    """A home's `in-use.json`: for each modality, the id of a study."""

    format: Literal[1] = 1
    named: dict[Modality, str] = Field(default_factory=dict)
    """By `fedward site use`."""
    kept: dict[Modality, str] = Field(default_factory=dict)
    """The one that the site was monitoring, so that no later study replaces it."""


@dataclass(frozen=True)
class Released:
    """A study whose release is in a home, because it finished there or was calibrated there."""

    folder: StudyFolder
    manifest: Manifest

    @property
    def id(self) -> str:
        return self.folder.path.name

    @property
    def name(self) -> str:
        return self.manifest.charter.study.name

    @property
    def modality(self) -> Modality:
        return self.manifest.charter.study.modality

    def __str__(self) -> str:
        return f"'{self.name}' ({self.modality}, id {self.id})"


def site_name(home: SiteHome) -> str:
    """A newcomer has joined nothing, so its folder names it."""
    return home.member().name if home.membership.exists() else home.path.resolve().name


def study_of(home: SiteHome, manifest: Manifest) -> StudyFolder:
    if not _is_calibrated(folder := home.study(manifest.charter.digest())):
        _require_releases(home)
        raise InputError(
            f"The site in {home.path} has no thresholds for this release.",
            f"Use the release of a study that the site finished. {_OR_CALIBRATE}",
        )
    return folder


def has_thresholds(home: SiteHome, release: Path) -> bool:
    """Whether the site has calibrated the release in that folder. A faulty one is told of later."""
    with suppress(FedwardError, OSError):
        manifest = manifest_in(release)
        return _is_calibrated(home.study(manifest.charter.digest()))
    return False


def _is_calibrated(folder: StudyFolder) -> bool:
    """A coordinator's home holds its releases in the same place."""
    return folder.has_release() and folder.calibration.exists()


def in_use(home: SiteHome) -> InUse:
    return InUse.load(home.in_use) if home.in_use.exists() else InUse()


def monitored_studies(home: SiteHome) -> list[Released]:
    """For each modality, the release that a drift report is about unless it is told another."""
    released, chosen = _released(home), in_use(home)
    return [
        _monitored([each for each in released if each.modality == modality], chosen)
        for modality in dict.fromkeys(each.modality for each in released)
    ]


def released_study(home: SiteHome, wanted: str | None = None) -> StudyFolder:
    """The study for a drift report, by name or id. With neither, there must be one modality."""
    matching = _matching(home, wanted)
    if len({each.modality for each in matching}) > 1:
        raise InputError(
            f"{home.path} holds studies of several kinds of image.",
            f"Choose one with --study: {'; '.join(map(str, matching))}.",
        )
    ids = {each.id for each in keep_monitoring(home)}
    return next((each for each in matching if each.id in ids), _latest(matching)).folder


def keep_monitoring(home: SiteHome) -> list[Released]:
    """Note what the site monitors, before a new release or a check of another could change that.

    A trial is not kept, and nor is an unfit release that was never checked.
    """
    monitored = monitored_studies(home)
    kept = {
        each.modality: each.id
        for each in monitored
        if not each.manifest.charter.study.is_trial
        and (each.folder.last_drift_check() or not each.manifest.unfit_reasons)
    }
    if kept != in_use(home).kept:
        with locked(home.in_use):
            InUse(named=in_use(home).named, kept=kept).save(home.in_use)
    return monitored


def use_release(home: SiteHome, wanted: str) -> Released:
    """Name the release that is in use for its modality. The site monitors it from now on."""
    chosen, *others = _matching(home, wanted)
    if others:
        raise InputError(
            f"Several studies are called '{wanted}': {'; '.join(map(str, (chosen, *others)))}.",
            "Name one by its id.",
        )
    with locked(home.in_use):
        before = in_use(home)
        InUse(named=before.named | {chosen.modality: chosen.id}, kept=before.kept).save(home.in_use)
    return chosen


def _monitored(released: Sequence[Released], chosen: InUse) -> Released:
    """Among releases of one modality."""
    by_id, modality = {each.id: each for each in released}, released[0].modality
    if named := by_id.get(chosen.named.get(modality, "")):
        return named
    checked = {
        each.id: check.time
        for each in released
        if not each.manifest.charter.study.is_trial and (check := each.folder.last_drift_check())
    }
    last_checked = max(checked, key=checked.__getitem__, default="")
    if not (current := by_id.get(chosen.kept.get(modality, "")) or by_id.get(last_checked)):
        return _latest(released)
    # A recalibration is the same model with newer thresholds, and no experiment.
    recalibrations = [
        each
        for each in released
        if each.manifest.charter.base and each.manifest.weights == current.manifest.weights
    ]
    return (recalibrations or [current])[-1]


def _latest(released: Sequence[Released]) -> Released:
    """A trial or an unfit release only if there is no other."""

    def rank(each: Released) -> tuple[bool, bool]:
        return each.manifest.charter.study.is_trial, bool(each.manifest.unfit_reasons)

    return min(reversed(released), key=rank)


def _matching(home: SiteHome, wanted: str | None) -> list[Released]:
    _require_releases(home)
    released = _released(home)
    if matching := [each for each in released if wanted in (None, each.name, each.id)]:
        return matching
    raise InputError(
        f"No study with the name or id '{wanted}' has finished in {home.path}.",
        f"Choose one of: {'; '.join(map(str, released))}.",
    )


def _released(home: SiteHome) -> list[Released]:
    """Oldest first."""
    folders = [folder for folder in home.studies() if folder.has_release()]
    folders.sort(key=lambda each: (each.release / MANIFEST_FILE).stat().st_mtime_ns)
    every = (Released(folder, folder.manifest()) for folder in folders)
    # A test of a release sets no thresholds, and leaves nothing to compare new images with.
    return [each for each in every if not each.manifest.charter.only_tests]


def _require_releases(home: SiteHome) -> None:
    if _released(home):
        return
    if home.membership.exists():
        raise InputError(
            f"No study has finished at the site in {home.path}.",
            f"Run a study to its end first. {_OR_CALIBRATE}",
        )
    raise InputError(
        f"{home.path} is not a site's home.",
        f"Check --home. After a simulation, a site's home is OUT/sites/NAME. {_OR_CALIBRATE}",
    )
