"""The releases that a home can use: those of its finished studies, and those it calibrated."""

from fedward_client.home import SiteHome, StudyFolder
from fedward_core.errors import InputError
from fedward_core.study.release import MANIFEST_FILE, Manifest

_OR_CALIBRATE = "A hospital that took no part runs: fedward calibrate RELEASE FOLDER --home HOME"


def site_name(home: SiteHome) -> str:
    """A newcomer has joined nothing, so its folder names it."""
    return home.member().name if home.membership.exists() else home.path.resolve().name


def study_of(home: SiteHome, manifest: Manifest) -> StudyFolder:
    if (folder := home.study(manifest.charter.digest())) not in _released(home):
        raise InputError(
            f"The site in {home.path} has no thresholds for this release.",
            f"Use the release of a study that the site finished. {_OR_CALIBRATE}",
        )
    return folder


def released_study(home: SiteHome, wanted: str | None = None) -> StudyFolder:
    """The latest study with this name or id. With neither, the home must be of one modality.

    A trial is chosen only if it is named, or there is no other.
    """
    studies = {folder: folder.manifest().charter.study for folder in _released(home)}
    choices = "; ".join(f"'{s.name}' ({s.modality}, id {f.path.name})" for f, s in studies.items())
    matching = [f for f, study in studies.items() if wanted in (None, study.name, f.path.name)]
    if not matching:
        raise InputError(
            f"No study with the name or id '{wanted}' has finished in {home.path}.",
            f"Choose one of: {choices}.",
        )
    matching = [f for f in matching if not f.manifest().charter.study.is_trial] or matching
    if len({studies[folder].modality for folder in matching}) > 1:
        raise InputError(
            f"{home.path} holds studies of several kinds of image.",
            f"Choose one with --study: {choices}.",
        )
    return matching[-1]


def _released(home: SiteHome) -> list[StudyFolder]:
    """At least one, oldest first."""
    folders = [folder for folder in home.studies() if folder.has_release()]
    if folders:
        return sorted(folders, key=lambda each: (each.release / MANIFEST_FILE).stat().st_mtime_ns)
    if home.membership.exists():
        raise InputError(
            f"No study has finished at the site in {home.path}.",
            f"Run a study to its end first. {_OR_CALIBRATE}",
        )
    raise InputError(
        f"{home.path} is not a site's home.",
        f"Check --home. After a simulation, a site's home is OUT/sites/NAME. {_OR_CALIBRATE}",
    )
