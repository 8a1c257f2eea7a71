"""`fedward check`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.cli import console
from fedward.cli.console import Json, SiteFile, Verbose
from fedward_core.errors import InputError
from fedward_core.files import sha256

if TYPE_CHECKING:
    from fedward_client.check import Checked
    from fedward_core.study.config import Study

_SHOWN = 10


def check(
    folder: Annotated[Path, typer.Argument(help="The images, with a sheet or class folders.")],
    study: Annotated[
        Path, typer.Option(help="The study file, or the name or hash of one offered to the site.")
    ],
    previews: Annotated[
        Path | None, typer.Option(help="Write one PNG a used file here, as the model sees it.")
    ] = None,
    home: Annotated[
        Path | None,
        typer.Option(
            envvar="FEDWARD_HOME", help="The site's home, so that a study reuses this reading."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Where the report and the fix list go. Default: beside the cache."),
    ] = None,
    site_file: SiteFile = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Check a site's data against a study, and write a report and a fix list.

    Exits with 1 if a study would refuse the folder. The folder is never written to.
    """
    from fedward_client.check import check_folder
    from fedward_client.home import SiteHome
    from fedward_client.policy import Policy

    if home and not home.is_dir():
        raise InputError(
            f"There is no site home at {home}.", "Check the path, or leave out --home."
        )
    base = home or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedward"
    place = folder.resolve()
    site = SiteHome(base)
    policy = site.policy() if home and site.policy_file.exists() else Policy()
    with console.progress_bar() as progress:
        checked = check_folder(
            folder,
            _study(study, home),
            cache=base / "cache",
            out=out or base / "checks" / f"{place.name}-{sha256(bytes(place))[:8]}",
            site_file=site_file,
            previews=previews,
            min_patients=policy.min_patients,
            progress=progress,
        )
    if as_json:
        console.print_json(_as_json(checked))
    else:
        console.out.print("\n".join(_as_text(checked)).encode(errors="backslashreplace").decode())
    if not checked.counts.usable:
        raise typer.Exit(1)


def _study(study: Path, home: Path | None) -> "Study":
    from fedward_client.home import SiteHome
    from fedward_client.runtime.overview import find_study
    from fedward_strategies.recipes.study_file import read_study

    if home and not study.exists() and study.suffix not in (".yaml", ".yml"):
        charter = find_study(SiteHome(home), str(study)).charter
        if charter.base:
            console.err.print(
                "This is a recalibration, and the check counts the whole folder as for training. "
                "`fedward site approve` counts the patients who are new."
            )
        return charter.study
    return read_study(study)


def _as_json(checked: "Checked") -> dict[str, object]:
    counts = checked.counts
    return {
        "ok": counts.usable,
        "takes_part": checked.takes_part,
        "files": counts.files,
        "used": counts.used,
        "clips": counts.clips,
        "unlabelled": counts.unlabelled,
        "patients": counts.patients,
        "classes": {group.name: group.used for group in counts.classes},
        "scanners": {group.name: group.used for group in counts.scanners},
        "calibration": {
            "needed": counts.calibration_needed,
            "patients": {group.name: group.calibration_patients for group in counts.classes},
        },
        "rows": {
            "total": counts.rows,
            "used": counts.rows_used,
            "skipped": counts.rows_skipped,
            "without_file": counts.rows_without_file,
        },
        "skipped": [vars(skip) for skip in checked.skipped],
        "notices": [vars(notice) for notice in checked.notices],
        "report": str(checked.report),
        "fix_list": str(checked.fix_list),
    }


def _as_text(checked: "Checked") -> list[str]:
    counts = checked.counts
    lines = [f"Files     {counts.files} = {counts.used} used + {counts.files_skipped} skipped"]
    if counts.rows:
        lines.append(
            f"Rows      {counts.rows} = {counts.rows_used} used + {counts.rows_skipped} whose "
            f"files are skipped + {counts.rows_without_file} with no file"
        )
    classes = ", ".join(f"{group.name} {group.used}" for group in counts.classes)
    lines += [f"Patients  {counts.patients}", f"Classes   {classes}"]
    sections = {
        "Must fix": [f"{skip}. {skip.remedy}" for skip in checked.skipped if skip.blocking],
        "Look at": [str(notice) for notice in checked.notices],
        "Left out": [str(skip) for skip in checked.skipped if not skip.blocking],
    }
    for title, items in sections.items():
        if items:
            lines += ["", f"{title} ({len(items)}):", *(f"  {item}" for item in items[:_SHOWN])]
        if len(items) > _SHOWN:
            lines.append(f"  and {len(items) - _SHOWN} more in the fix list")
    if counts.blocking:
        verdict = "A study will not start until these are fixed, or excluded in the site file."
    else:
        verdict = "No file or row must be fixed." if counts.usable else "No file here can be used."
    return [*lines, "", verdict, f"Report    {checked.report}", f"Fix list  {checked.fix_list}"]
