"""`fedward check`."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.cli import console
from fedward.cli.console import Json, SiteFile, Verbose
from fedward_core.errors import InputError, printable
from fedward_core.files import sha256
from fedward_core.progress import Progress, silent

if TYPE_CHECKING:
    from fedward_client.check import Checked
    from fedward_client.data.dataset import Skipped
    from fedward_core.study.config import Study

_SHOWN = 10


def check(
    folder: Annotated[Path, typer.Argument(help="The images, with a sheet or class folders.")],
    study: Annotated[
        Path, typer.Option(help="A study file, or the name of a study offered to the site.")
    ],
    previews: Annotated[
        Path | None, typer.Option(help="Write each image to this folder, as the model sees it.")
    ] = None,
    home: Annotated[
        Path | None,
        typer.Option(
            envvar="FEDWARD_HOME", help="The site's home. A study then reuses the prepared images."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            help="The folder for the report. Default: under HOME/checks or ./fedward-checks."
        ),
    ] = None,
    site_file: SiteFile = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Check a site's data against a study, and write a report and a fix list.

    It exits with 1 if a study would refuse the data.
    """
    _require_home(home)
    with console.progress_bar() as progress:
        checked = run_check(folder, _study(study, home), home, out, site_file, previews, progress)
    if as_json:
        console.print_json(_as_json(checked))
    else:
        console.out.print("\n".join(map(printable, _as_text(checked))), end="\n\n")
        console.out.print(_verdict(checked), style=None if checked.ok else "red")
        console.out.print(f"Report    {checked.report}\nFix list  {checked.fix_list}")
    if not checked.ok:
        raise typer.Exit(1)


def run_check(
    folder: Path,
    study: "Study",
    home: Path | None,
    out: Path | None,
    site_file: Path | None,
    previews: Path | None = None,
    progress: Progress = silent,
) -> "Checked":
    from fedward_client.check import check_folder
    from fedward_client.home import SiteHome
    from fedward_client.policy import Policy

    _require_home(home)
    site = SiteHome(home) if home else None
    policy = site.policy() if site and site.policy_file.exists() else Policy()
    with ExitStack() as stack:
        # No withdrawal would reach pixels that were kept outside a home.
        cache = site.cache if site else stack.enter_context(console.scratch_folder())
        return check_folder(
            folder,
            study,
            cache=cache,
            out=out or _default_out(folder.resolve(), home),
            site_file=site_file,
            previews=previews,
            min_patients=policy.min_patients,
            progress=progress,
        )


def _require_home(home: Path | None) -> None:
    if home and not home.is_dir():
        raise InputError(
            f"There is no site home at {home}.", "Check the path, or leave out --home."
        )


def _default_out(folder: Path, home: Path | None) -> Path:
    """The report shows patients, so it goes where a withdrawal or its reader will find it."""
    name, here = f"{folder.name}-{sha256(bytes(folder))[:8]}", Path.cwd()
    if home:
        return home / "checks" / name
    if here.is_relative_to(folder) or not os.access(here, os.W_OK):
        return Path(tempfile.mkdtemp(prefix="fedward-check-"))
    checks = here / "fedward-checks"
    checks.mkdir(mode=0o700, exist_ok=True)
    (checks / ".gitignore").write_text("*\n")  # Patients' images must not be committed by mistake.
    return checks / name


def _study(study: Path, home: Path | None) -> "Study":
    from fedward_client.home import SiteHome
    from fedward_client.runtime.overview import find_study
    from fedward_strategies.recipes.study_file import read_study

    if home and not study.exists() and study.suffix not in (".yaml", ".yml"):
        charter = find_study(SiteHome(home), str(study)).charter
        if charter.base or charter.starts_from:
            console.err.print(
                "This study has an earlier release, and the check counts the whole folder as for a "
                "first one. `fedward site approve` counts the patients who take part."
            )
        return charter.study
    return read_study(study)


def _as_json(checked: "Checked") -> dict[str, object]:
    counts = checked.counts
    return {
        "ok": checked.ok,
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
        "notices": [vars(notice) for notice in (checked.refusal, *checked.notices) if notice],
        "without_patient_id": counts.without_patient_id,
        "outlined": counts.outlined,
        "with_overlays": counts.with_overlays,
        "splits": counts.splits,
        "definitions": [vars(meaning) for meaning in checked.meanings],
        "shortcuts": [shortcut.model_dump() for shortcut in checked.shortcuts],
        "draft": checked.draft and str(checked.draft),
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
    if counts.outlined:
        lines.append(f"Outlines  {counts.outlined}")
    lines.append(f"Splits    {', '.join(f'{name} {n}' for name, n in counts.splits.items())}")
    if checked.meanings:
        lines += ["", "What the classes mean:", *(f"  {each}" for each in checked.meanings)]
    refusal = [f"{checked.refusal.text} {checked.refusal.remedy}"] if checked.refusal else []
    sections = {
        "Must fix": [f"{s}. {s.remedy}" for s in checked.skipped if s.blocking] or refusal,
        "Look at": [str(notice) for notice in checked.notices],
        "Left out": _left_out([skip for skip in checked.skipped if not skip.blocking]),
    }
    for title, items in sections.items():
        if items:
            lines += ["", f"{title}:", *(f"  {item}" for item in items[:_SHOWN])]
        if len(items) > _SHOWN:
            lines.append(f"  and {len(items) - _SHOWN} more in the fix list")
    if checked.draft:
        draft = checked.draft.read_text(encoding="utf-8").splitlines()
        lines += ["", f"A site file is drafted in {checked.draft}:"]
        lines += [f"  {line}" for line in draft[: 3 * _SHOWN]] + ["  ..."] * bool(
            draft[3 * _SHOWN :]
        )
    return lines


def _left_out(skipped: "Sequence[Skipped]") -> list[str]:
    """Many files with one reason take one line."""
    by_reason = defaultdict(list)
    for skip in skipped:
        by_reason[skip.reason].append(skip)
    lines: list[str] = []
    for reason, alike in by_reason.items():
        together = f"{alike[0].file} and {len(alike) - 1} more: {reason}"
        lines += [together] if len(alike) > 3 else map(str, alike)
    return lines


def _verdict(checked: "Checked") -> str:
    if checked.counts.blocking:
        return "A study will not start until these are fixed, or excluded in the site file."
    if not checked.counts.used:
        return "No file here can be used."
    return (
        "No file or row must be fixed." if checked.ok else "A study will not start on this folder."
    )
