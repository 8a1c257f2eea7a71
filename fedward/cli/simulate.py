"""`fedward simulate`"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.cli.console import Json, Verbose, out, print_json
from fedward_core.errors import InputError

if TYPE_CHECKING:
    from fedward.simulation.summary import Summary
    from fedward_core.study import Study

PARTIAL_EXIT_CODE = 3


def simulate(
    study_file: Annotated[Path, typer.Argument(metavar="STUDY.yaml", help="The study file.")],
    output: Annotated[
        Path, typer.Option("--out", help="Where the homes, the release and the report go.")
    ],
    site: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FOLDER", help="A hospital and its data. Give at least three."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, max=2**32 - 1, help="Instead of the study file's seed.")
    ] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Run a real federation on this machine: separate processes, TLS and secure sums.

    It counts, trains, calibrates and evaluates. Run again with the same --out, it resumes.
    """
    from fedward_core.study_file import read_study

    study = read_study(study_file)
    if seed is not None:
        study = study.model_copy(update={"seed": seed})
    summary = run_with_view(study, _folders(site or []), output)
    if as_json:
        print_json(summary.model_dump(mode="json"))
    else:
        print_summary(summary, output)
    if summary.status == "partial":
        raise typer.Exit(PARTIAL_EXIT_CODE)


def run_with_view(study: "Study", folders: Mapping[str, Path], output: Path) -> "Summary":
    from fedward.cli.live import LiveView
    from fedward.simulation import run
    from fedward.simulation.layout import Output

    with LiveView(study, Output(output), folders) as view:
        return run.simulate(study, folders, Output(output), view)


def print_summary(summary: "Summary", output: Path) -> None:
    from rich.table import Table

    from fedward.simulation.layout import Output
    from fedward_core.report import percent

    def number(value: float | None) -> str:
        return "too few" if value is None else f"{value:.2f}"

    sites = summary.sites.values()
    table = Table("On test patients", *summary.sites, box=None)
    table.add_row("Patients", *(str(site.test_patients) for site in sites))
    for name in next(iter(sites)).auc:
        table.add_row(f"AUC, {name}", *(number(site.auc[name]) for site in sites))
    target = percent(summary.confidence)
    table.add_row(f"Coverage (target {target})", *(percent(site.coverage) for site in sites))
    table.add_row("Mean set size", *(number(site.set_size) for site in sites))
    table.add_row("Referred", *(percent(site.referral_rate) for site in sites))
    out.print(table)
    if summary.status == "partial":
        out.print("Partial: not every site took part in every round.")
    out.print(f"Report:  {Output(output).report}\nRelease: {Output(output).release}")


def _folders(options: list[str]) -> dict[str, Path]:
    folders: dict[str, Path] = {}
    for option in options:
        name, _, folder = option.partition("=")
        if not folder:
            raise InputError(
                f"--site {option} lacks a name or a folder.", "Write it as --site NAME=FOLDER."
            )
        if name.casefold() in map(str.casefold, folders):
            raise InputError(f"The site '{name}' is given twice.", "Give each site its own name.")
        folders[name] = Path(folder).expanduser()
    return folders
