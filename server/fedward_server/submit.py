"""A study's way onto the coordinator's desk, and its release's way out."""

from collections.abc import Callable, Sequence
from pathlib import Path

from fedward_core.charter import MIN_COHORT
from fedward_core.errors import FedwardError, InputError, did_you_mean
from fedward_core.files import write_atomic
from fedward_core.release import MANIFEST_FILE, RELEASE_FILES, read_release
from fedward_core.study import Study
from fedward_core.weights import Layout, Weights
from fedward_server import launch
from fedward_server.desk import Desk, Order, Presence, StudyView, now, require_quorum_for
from fedward_server.home import CoordinatorHome
from fedward_server.roster import read_roster


def as_trial(study: Study) -> Study:
    """One round of the whole path, to find each site's faults before the long run."""
    name = f"{study.name[:94]}-trial"
    return study.model_copy(update={"name": name, "rounds": 1, "compare_alone": False})


def submit(
    home: CoordinatorHome,
    study: Study,
    sites: Sequence[str] = (),
    quorum: int | None = None,
    min_cohort: int = MIN_COHORT,
    prepare: Callable[[Study], tuple[Layout, Weights]] = launch.initial_weights,
    **deadlines: float,
) -> Order:
    """With no `sites`, all that are admitted. `deadlines` are fields of the order."""
    desk, keys = Desk(home.path), _keys(home, sites)
    launch.check_numbers(len(keys), quorum, min_cohort)
    require_quorum_for(deadlines, quorum or len(keys), len(keys))
    _require_same_version(desk, keys)
    charter = launch.launch(home, study, keys, *prepare(study), quorum, min_cohort)
    order = Order(
        charter=charter.digest(),
        name=study.name,
        launched=now(),
        rounds=study.rounds,
        sites=keys,
        quorum=charter.quorum,
    ).model_copy(update=deadlines)
    if desk.order_file(order.id).exists():
        raise InputError(
            f"This very study has been launched before, and is {desk.study(order.id).phase}.",
            f"Watch or resume {order.id}, or give the new one another name.",
        )
    desk.place(order)
    return order


def copy_release(home: CoordinatorHome, study: StudyView, target: Path) -> None:
    source = home.study(study.order.charter).release
    if not (source / MANIFEST_FILE).exists():
        raise InputError(
            f"The study '{study.order.name}' has no release: it is {study.phase}.",
            f"To follow it, run: fedward study watch {study.order.id}",
        )
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} already holds something.", "Name a new or empty folder.")
    read_release(source)
    # The manifest goes last, so that a folder that has one is a whole release.
    for name in sorted(RELEASE_FILES, key=MANIFEST_FILE.__eq__):
        write_atomic(target / name, (source / name).read_bytes())


def _keys(home: CoordinatorHome, sites: Sequence[str]) -> dict[str, str]:
    admitted = read_roster(home).signing_keys()
    for site in sites:
        if site not in admitted:
            raise InputError(
                f"'{site}' is not an admitted site.{did_you_mean(site, admitted)}",
                f"Choose among: {', '.join(admitted) or 'none yet'}.",
            )
    return {site: admitted[site] for site in sorted(sites or admitted)}


def _require_same_version(desk: Desk, sites: dict[str, str]) -> None:
    serving = desk.serving()
    for name, site in serving.sites.items() if serving else ():
        if name in sites and site.presence == Presence.OTHER_VERSION:
            raise FedwardError(str(site.advice), "Launch the study after that.")
