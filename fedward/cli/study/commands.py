"""`fedward study`. These commands reach `fedward serve` only through files in its home."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.cli.console import Json, Verbose, err, out, print_json
from fedward.cli.federation import Home
from fedward.cli.study import formatting
from fedward.cli.study.figures import CENSUS_HELP, print_licence, print_unfit
from fedward.cli.study.report import report
from fedward_core.errors import InputError
from fedward_core.process import gc_frozen_imports

if TYPE_CHECKING:
    from fedward_server.studies.store import StudyRequest, StudyStore

HELP = "Write, launch, watch, stop, resume and recalibrate studies."
POLL_SECONDS = 0.25
EXIT_CODES = {"complete": 0, "partial": 3}
OUT_OF_CONTACT = ("offline", "other version", "revoked")
YEAR_SECONDS = 366 * 24 * 3600

_WHICH = "A study's name, or the start of its id."
Which = Annotated[str, typer.Argument(help=_WHICH)]
WhichOrLatest = Annotated[str | None, typer.Argument(help=f"{_WHICH} Default: the latest.")]
_WAIT = "Follow the study to its end, as `watch` does."
Wait = Annotated[bool, typer.Option("--wait", help=_WAIT)]
_GRACE = "With a quorum, the seconds to wait for an offline or paused site. Default: 300."
Grace = Annotated[float | None, typer.Option(help=_GRACE, min=0, max=YEAR_SECONDS)]
_DEADLINE = "With a quorum, the seconds to wait for a slow site. Default: no limit."
Deadline = Annotated[float | None, typer.Option(help=_DEADLINE, min=1, max=YEAR_SECONDS)]
_SITE = "A site to include. Repeatable. Default: every admitted site."
_QUORUM = "Go on once this many sites have answered. Default: wait for all."
_COHORT = "The fewest sites in any sum. Each site's policy must allow it."


def new(
    file: Annotated[Path, typer.Argument(help="The file to write.")] = Path("study.yaml"),
    modality: Annotated[str, typer.Option(help="The kind of image.")] = "breast-ultrasound",
    classes: Annotated[str | None, typer.Option(help="The classes, joined by commas.")] = None,
    verbose: Verbose = False,
) -> None:
    """Write a starter study file."""
    from fedward.cli.study.template import write_starter

    write_starter(file, modality, classes)
    out.print(f"Wrote {file}. Edit it, then run: fedward study launch {file} --trial")


def launch(
    file: Annotated[Path, typer.Argument(help="The study file.")],
    home: Home,
    site: Annotated[list[str] | None, typer.Option(help=_SITE)] = None,
    quorum: Annotated[int | None, typer.Option(help=_QUORUM)] = None,
    min_cohort: Annotated[int, typer.Option(help=_COHORT)] = 3,
    grace: Grace = None,
    deadline: Deadline = None,
    trial: Annotated[bool, typer.Option("--trial", help="Run one round, as NAME-trial.")] = False,
    census: Annotated[bool, typer.Option("--census", help=CENSUS_HELP)] = False,
    wait: Wait = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Offer a study to the sites. It runs once they have all approved it."""
    from fedward_server.home import CoordinatorHome
    from fedward_server.studies.charter import initial_weights
    from fedward_server.studies.submit import as_trial, submit
    from fedward_strategies.consortium.census import as_census
    from fedward_strategies.recipes.study_file import read_study

    store, study = study_store(home), read_study(file)
    study = as_census(study) if census else as_trial(study) if trial else study
    deadlines = _deadlines(grace, deadline)
    if not study.census:
        err.print("Preparing the initial weights.")
    with gc_frozen_imports():
        request = submit(
            CoordinatorHome(home),
            study,
            site or (),
            quorum,
            min_cohort,
            initial_weights,
            base=None,
            **deadlines,
        )
    print_licence(study)
    _launched(store, request, wait, as_json)


def recalibrate(
    study: Which,
    home: Home,
    confidence: Annotated[
        float | None, typer.Option(help="Override the study's confidence.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The new study's name. Default: NAME-recalibrated-N.")
    ] = None,
    site: Annotated[list[str] | None, typer.Option(help=_SITE)] = None,
    quorum: Annotated[int | None, typer.Option(help=_QUORUM)] = None,
    min_cohort: Annotated[int, typer.Option(help=_COHORT)] = 3,
    grace: Grace = None,
    deadline: Deadline = None,
    wait: Wait = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Set new thresholds for a finished study's model, on new patients."""
    from fedward_server.home import CoordinatorHome
    from fedward_server.studies.submit import submit_recalibration

    store, deadlines = study_store(home), _deadlines(grace, deadline)
    earlier, sites = store.find(study), site or ()
    request = submit_recalibration(
        CoordinatorHome(home), earlier, sites, quorum, min_cohort, name, confidence, **deadlines
    )
    _launched(store, request, wait, as_json)


def status(
    home: Home,
    study: Annotated[str | None, typer.Argument(help=f"{_WHICH} Default: list all.")] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """List the studies, in the order of the queue, or show one in full."""
    store = study_store(home)
    if study is not None:
        view = store.find(study)
        _report(store, view.request.id, False, as_json)
        if not as_json:
            formatting.print_study(store, view)
        return
    views, serving = store.studies(), store.serving()
    if as_json:
        studies = [formatting.as_dict(store, view) for view in views]
        warnings = formatting.warnings_of(store)
        print_json({"serving": serving is not None, "studies": studies, "warnings": warnings})
    else:
        formatting.print_warnings(store)
        formatting.print_studies(views)


def watch(
    home: Home, study: WhichOrLatest = None, as_json: Json = False, verbose: Verbose = False
) -> None:
    """Follow a study to its end.

    It exits with 0 if the study is complete, 3 if it is partial, and 1 if it failed or was stopped.
    """
    store = study_store(home)
    _report(store, store.find(study).request.id, True, as_json)


def stop(study: Which, home: Home, as_json: Json = False, verbose: Verbose = False) -> None:
    """Stop a study. Every finished round is kept, and it can be resumed."""
    store = study_store(home)
    store.stop(view := store.find(study))
    (err if as_json else out).print(f"Stopped. To go on: fedward study resume {view.request.id}")
    _report(store, view.request.id, False, as_json)


def resume(
    study: Which,
    home: Home,
    grace: Grace = None,
    deadline: Deadline = None,
    wait: Wait = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Go on with a study that was stopped or failed, or change how long it waits for sites."""
    store = study_store(home)
    store.resume(view := store.find(study), **_deadlines(grace, deadline))
    (err if as_json else out).print(f"Resumed {view.request.name} after {view.rounds_done} rounds.")
    _report(store, view.request.id, wait, as_json)


def sites(
    home: Home,
    study: Annotated[
        str | None, typer.Argument(help="Also show who has approved this study.")
    ] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Show which sites are connected.

    It exits with 1 if the server is not running, and with 3 if no site is connected.
    """
    store = study_store(home)
    if (serving := store.serving()) is None:
        raise store.outage()
    rows = formatting.readiness(store, serving, store.find(study) if study else None)
    if as_json:
        print_json({"sites": rows, "warnings": serving.warnings})
    else:
        formatting.print_warnings(store)
        formatting.print_readiness(rows)
    if rows and all(row["state"] in OUT_OF_CONTACT for row in rows.values()):
        err.print("No site is in contact. At each hospital, run: fedward site doctor")
        raise typer.Exit(3)


def release(
    home: Home,
    target: Annotated[Path, typer.Option("--out", help="A new or empty folder.")],
    study: WhichOrLatest = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Verify a finished study's release, and copy it out of the home."""
    from fedward_server.home import CoordinatorHome
    from fedward_server.studies.submit import copy_out_release

    view = study_store(home).find(study)
    copy_out_release(CoordinatorHome(home), view, target)
    if as_json:
        print_json(
            {
                "release": str(target),
                "state": view.phase,
                "shortfalls": view.shortfalls,
                "unfit_reasons": view.status.unfit_reasons,
            }
        )
    else:
        out.print(
            "\n".join([f"The release of {view.request.name} is in {target}.", *view.shortfalls])
        )
        print_unfit(view.status.unfit_reasons)


SUBCOMMANDS = (new, launch, status, watch, sites, stop, resume, release, report, recalibrate)


def study_store(home: Path) -> "StudyStore":
    from fedward_server.studies.store import StudyStore

    if not (home / "roster.json").is_file():
        raise InputError(
            f"There is no federation in {home}.",
            "Check --home, or make one with: fedward federation create NAME --address HOST:PORT",
        )
    return StudyStore(home)


def _deadlines(grace: float | None, deadline: float | None) -> dict[str, float]:
    given = {"grace_seconds": grace, "deadline_seconds": deadline}
    return {name: seconds for name, seconds in given.items() if seconds is not None}


def _launched(store: "StudyStore", request: "StudyRequest", wait: bool, as_json: bool) -> None:
    (err if as_json else out).print(
        f"Launched {request.name} as {request.id}, for {', '.join(request.sites)}.\n"
        "Each site now runs: fedward site approve"
    )
    _report(store, request.id, wait, as_json)


def _report(store: "StudyStore", study_id: str, wait: bool, as_json: bool) -> None:
    if wait:
        _follow(store, study_id)
    view = store.study(study_id)
    if as_json:
        print_json(formatting.as_dict(store, view))
    elif wait:
        formatting.print_study(store, view)
    elif not view.phase.has_ended:
        formatting.print_warnings(store)
    if wait:
        raise typer.Exit(EXIT_CODES.get(view.phase, 1))


def _follow(store: "StudyStore", study_id: str) -> None:
    """This outlasts a restart of the server, as the study does."""
    said: str | None = ""
    while not (view := store.study(study_id)).phase.has_ended:
        summary = view.summary if store.serving() else None
        if summary != said:
            line = formatting.headline(store, view) if summary else " ".join(store.outage().args)
            err.print(f"{time.strftime('%H:%M:%S')}  {line}")
            said = summary
        time.sleep(POLL_SECONDS)
