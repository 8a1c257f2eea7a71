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
    site_file: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE", help="A hospital's site file, if not in its folder."),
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
    folders = _by_site("--site", "FOLDER", site)
    site_files = _by_site("--site-file", "FILE", site_file)
    for name in site_files.keys() - folders.keys():
        raise InputError(
            f"--site-file names '{name}', which is no site.", "Use a name from --site."
        )
    summary = run_with_view(study, folders, site_files, output)
    if as_json:
        print_json(summary.model_dump(mode="json"))
    else:
        print_summary(summary, output)
    if summary.status == "partial":
        raise typer.Exit(PARTIAL_EXIT_CODE)


def run_with_view(
    study: "Study", folders: Mapping[str, Path], site_files: Mapping[str, Path], output: Path
) -> "Summary":
    from fedward.cli.live import LiveView
    from fedward.simulation import run
    from fedward.simulation.layout import Output
    from fedward_client.home import DataSource

    sources = {
        name: DataSource(folder=folder, site_file=site_files.get(name))
        for name, folder in folders.items()
    }
    with LiveView(study, Output(output), sources) as view:
        return run.simulate(study, sources, Output(output), view)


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


def _by_site(option: str, what: str, values: list[str] | None) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for value in values or ():
        name, _, path = value.partition("=")
        if not path:
            raise InputError(
                f"{option} {value} lacks a name or a path.", f"Write it as {option} NAME={what}."
            )
        if name.casefold() in map(str.casefold, paths):
            raise InputError(f"{option} '{name}' is given twice.", "Give each site its own name.")
        paths[name] = Path(path).expanduser()
    return paths
