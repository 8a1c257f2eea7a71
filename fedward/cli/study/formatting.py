"""How `fedward study` words what is in the study store."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedward.cli.console import err, out
from fedward.cli.study.figures import print_census, print_federation_figures, print_table
from fedward_core.study.census import CENSUS_FILE, Census

if TYPE_CHECKING:
    from fedward_server.studies.store import ServerStatus, StudyStore, StudyView


def as_dict(store: "StudyStore", view: "StudyView") -> dict[str, Any]:
    report = _report_of(store, view)
    private = {"format", "resumed", "stopped", "phase"}
    release = store.study_folder(view.request.id) / "release"
    return {
        "id": view.request.id,
        "state": view.phase,
        **view.request.model_dump(mode="json", exclude=private),
        "sites": list(view.request.sites),
        "rounds_done": view.rounds_done,
        **view.status.model_dump(mode="json", exclude=private),
        "release": str(release) if view.phase.has_release and not view.request.census else None,
        "census": census.model_dump(mode="json") if (census := _census_of(store, view)) else None,
        "report": str(report) if report else None,
    }


def readiness(
    store: "StudyStore", serving: "ServerStatus", study: "StudyView | None"
) -> dict[str, Any]:
    verdicts, rows = store.verdicts().sites, {}
    for name, site in serving.sites.items():
        if study and name not in (*study.request.sites, *study.status.waiting_for):
            continue
        row = rows[name] = {
            "state": site.presence,
            "last_contact": site.last_contact and site.last_contact.isoformat(),
            "drift": verdicts[name].verdict if name in verdicts else None,
            "advice": site.advice,
            "ready": site.presence.will_answer,
        }
        if study:
            answer = study.status.waiting_for.get(name)
            if answer not in ("declined", "waiting for approval"):
                answer = None
            row["approval"] = answer or ("approved" if name in study.status.approved else "unasked")
            row["ready"] = site.presence.will_answer and row["approval"] == "approved"
    return rows


def print_readiness(rows: dict[str, Any]) -> None:
    if not rows:
        out.print("No site has been admitted. Begin with: fedward federation invite NAME")
        return
    columns = ["state", "approval", "ready", "last_contact", "drift"]
    columns = [column for column in columns if column in next(iter(rows.values()))]
    words = {True: "yes", False: "no", None: "-"}
    print_table(
        ["site", *(column.replace("_", " ") for column in columns)],
        [[name, *(words.get(row[c], row[c]) for c in columns)] for name, row in rows.items()],
    )
    for row in rows.values():
        if row["advice"]:
            out.print(row["advice"])


def warnings_of(store: "StudyStore") -> list[str]:
    serving = store.serving()
    return list(serving.warnings) if serving else [" ".join(store.outage().args)]


def print_warnings(store: "StudyStore") -> None:
    for warning in warnings_of(store):
        err.print(warning, style="yellow")


def print_studies(views: Sequence["StudyView"]) -> None:
    if not views:
        out.print("No study has been launched. Begin with: fedward study new")
        return
    print_table(
        ["id", "name", "rounds", "state"],
        [[view.request.id, view.request.name, _rounds(view), view.summary] for view in views],
    )


def _rounds(view: "StudyView") -> str:
    return f"{view.rounds_done}/{view.request.rounds}" if view.request.rounds else "none"


def headline(store: "StudyStore", view: "StudyView") -> str:
    from fedward_server.status.progress import stage_progress

    stage = stage_progress(store, view)
    return f"{view.summary.rstrip('.')}. {stage}" if stage else view.summary


def print_study(store: "StudyStore", view: "StudyView") -> None:
    request, status = view.request, view.status
    quorum = f"; quorum {request.quorum}" if request.quorum < len(request.sites) else ""
    early = ", stopped early" if status.stopped_early else ""
    lines = [f"{request.name} ({request.id}): {headline(store, view)}"]
    if view.phase == "failed":
        lines.append(str(status.remedy))
    out.print("\n".join(lines))
    _print_release(store, view)
    lines = [
        f"Sites: {', '.join(request.sites)}{quorum}",
        f"A recalibration of {request.recalibrates}, so nothing is trained"
        if request.recalibrates
        else f"Rounds: {view.rounds_done} of {request.rounds}{early}"
        if request.rounds
        else f"A {'census' if request.census else 'test of a release'}, so nothing is trained",
    ]
    for name, losses in (
        ("Training", status.training_losses),
        ("Validation", status.validation_losses),
    ):
        if known := [loss for loss in losses if loss is not None]:
            first = f"{known[0]:.3f} at first, " if len(known) > 1 else ""
            lines.append(f"{name} loss: {first}{known[-1]:.3f}{' at last' if first else ''}")
    lines += view.shortfalls
    if path := _report_of(store, view):
        lines.append(f"Report: {path}")
    if view.phase.has_release and not request.census:
        lines.append(f"To copy the release: fedward study release {request.id} --out FOLDER")
    out.print("\n".join(lines))


def _report_of(store: "StudyStore", view: "StudyView") -> Path | None:
    """A study that has been resumed still has the report of its failure, which is out of date."""
    from fedward_server.report.files import report_path

    path = report_path(store.home, view.request.id)
    return path if (view.phase.has_release or view.phase == "failed") and path.exists() else None


def _census_of(store: "StudyStore", view: "StudyView") -> Census | None:
    path = store.study_folder(view.request.id) / CENSUS_FILE
    return Census.load(path) if path.exists() else None


def _print_release(store: "StudyStore", view: "StudyView") -> None:
    from fedward_core.study.release import MANIFEST_FILE, SignedManifest

    if census := _census_of(store, view):
        print_census(census)
    path = store.study_folder(view.request.id) / "release" / MANIFEST_FILE
    if view.phase.has_release and path.exists():
        print_federation_figures(SignedManifest.load(path).manifest)
