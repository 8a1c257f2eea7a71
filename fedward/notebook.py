"""The commands of a coordinator, a data manager and an auditor, as functions for a notebook."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedward_core.errors import FedwardError
from fedward_core.files import typed_path

if TYPE_CHECKING:
    from fedward.study_results import Results
    from fedward_client.check import Checked
    from fedward_client.home import SiteHome
    from fedward_core.protocol.messages import Request
    from fedward_core.study.config import Study
    from fedward_strategies.audit.verify import Audit
    from fedward_strategies.driver import StudyState

AnyPath = str | PathLike[str]
StudyLike = AnyPath | Mapping[str, Any]
"""A study file, or its keys. Paths among the keys are relative to the working directory."""
POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Launched:
    """A study that has been offered to the sites."""

    id: str
    name: str
    charter: str
    """The hash that each site approves."""
    sites: tuple[str, ...]


def check(
    folder: AnyPath,
    study: StudyLike,
    *,
    home: AnyPath | None = None,
    out: AnyPath | None = None,
    site_file: AnyPath | None = None,
) -> "Checked":
    """What `fedward check` does. `ok` says whether a study would take the folder."""
    from fedward.cli.check import run_check

    return run_check(Path(folder), _study(study), _path(home), _path(out), _path(site_file))


def simulate(
    study: StudyLike,
    sites: Mapping[str, AnyPath],
    out: AnyPath,
    *,
    site_files: Mapping[str, AnyPath] | None = None,
    cache: AnyPath | None = None,
    census: bool = False,
    pooled: bool = False,
    leave_one_out: bool = False,
) -> "Results":
    """What `fedward simulate` does. `sites` has each hospital's folder, by its name."""
    from fedward.simulation import run
    from fedward.simulation.output import Output
    from fedward_client.home import DataSource
    from fedward_core.errors import InputError

    files, read, output = site_files or {}, _study(study), Output(Path(out))
    if unknown := sorted(files.keys() - sites.keys()):
        raise InputError(f"'{unknown[0]}' has a site file, and is no site.", "Use a key of sites.")
    sources = {
        name: DataSource(folder=typed_path(folder), site_file=_path(files.get(name)))
        for name, folder in sites.items()
    }
    if census or read.census:
        run.take_census(read, sources, output, _Unwatched(), _path(cache))
    else:
        comparisons = {"pooled": pooled, "leave_one_out": leave_one_out}
        run.simulate(read, sources, output, _Unwatched(), cache=_path(cache), **comparisons)
    return results(out)


def launch(
    study: StudyLike,
    home: AnyPath,
    *,
    sites: Sequence[str] = (),
    quorum: int | None = None,
    min_cohort: int = 3,
    trial: bool = False,
    census: bool = False,
) -> Launched:
    """What `fedward study launch` does. With no `sites`, it asks all that are admitted."""
    from fedward.cli.study.commands import study_store
    from fedward_server.home import CoordinatorHome
    from fedward_server.studies.submit import as_trial, submit
    from fedward_strategies.consortium.census import as_census

    store, read = study_store(Path(home)), _study(study)
    read = as_census(read) if census else as_trial(read) if trial else read
    request = submit(CoordinatorHome(store.home), read, sites, quorum, min_cohort)
    return Launched(request.id, request.name, request.charter, tuple(request.sites))


def wait(
    home: AnyPath, study: str | Launched | None = None, *, timeout: float | None = None
) -> "Results":
    """Block until the study ends, by default the latest. It raises if that failed or was stopped.

    After `timeout` seconds it raises TimeoutError, and the study goes on.
    """
    from fedward.cli.study.commands import study_store

    store, began = study_store(Path(home)), time.monotonic()
    id_ = store.find(_name(study)).request.id
    while not (view := store.study(id_)).phase.has_ended:
        if timeout is not None and time.monotonic() - began >= timeout:
            why = view.summary if store.serving() else store.outage().cause
            raise TimeoutError(f"'{view.request.name}' has not ended: {why}")
        time.sleep(POLL_SECONDS)
    if not view.phase.has_release:
        remedy = view.status.remedy or f"To go on, run: fedward study resume {id_}"
        raise FedwardError(f"The study '{view.request.name}' is {view.summary}", remedy)
    return results(home, id_)


def results(
    place: AnyPath, study: str | Launched | None = None, *, site_results: Sequence[AnyPath] = ()
) -> "Results":
    """Of a study in a coordinator's home, by default the latest; or of a simulation's folder.

    `site_results` are files that sites have passed on. A simulation's are all read.
    """
    from fedward.study_results import read_results

    return read_results(Path(place), _name(study), [Path(each) for each in site_results])


def audit(
    home: AnyPath,
    *,
    against: Sequence[AnyPath] = (),
    release: AnyPath | None = None,
    root: str | None = None,
    sites: Mapping[str, str] | None = None,
) -> "Audit":
    """What `fedward audit` does. `root` and `sites` are fingerprints, as you know them."""
    from fedward.cli.audit import parse_fingerprints
    from fedward_strategies.audit import verify

    known = parse_fingerprints(root, [f"{name}={each}" for name, each in (sites or {}).items()])
    others = [Path(each) for each in against]
    return verify.audit(Path(home), others, fingerprints=known, release=_path(release))


class _Unwatched:
    def progress(self, activity: str, done: int, total: int) -> None:
        pass

    def follow(self, homes: Mapping[str, "SiteHome"], rounds: int) -> None:
        pass

    def step(self, title: str, request: "Request", state: "StudyState") -> None:
        pass


def _study(study: StudyLike) -> "Study":
    from pydantic import ValidationError

    from fedward_core.errors import InputError
    from fedward_strategies.recipes.study_file import new_study, read_study

    if not isinstance(study, Mapping):
        return read_study(Path(study))
    try:
        return new_study(**{k: str(v) if isinstance(v, PathLike) else v for k, v in study.items()})
    except ValidationError as error:
        faults = (
            ": ".join([*map(str, each["loc"]), each["msg"].removeprefix("Value error, ")])
            for each in error.errors()
        )
        raise InputError("\n".join(faults), "Correct the study's keys.") from error


def _name(study: str | Launched | None) -> str | None:
    return study.id if isinstance(study, Launched) else study


def _path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)
