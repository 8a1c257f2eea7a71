"""`fedward simulate`"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.cli.console import Json, Verbose, out, print_json
from fedward_core.errors import InputError

if TYPE_CHECKING:
    from fedward.simulation.summary import Summary
    from fedward_client.home import DataSource
    from fedward_core.study.config import Study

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
    cut: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="For a trial: cut one folder into sites, by patient."),
    ] = None,
    parts: Annotated[int, typer.Option(min=3, max=128, help="How many sites --cut makes.")] = 3,
    pooled: Annotated[
        bool, typer.Option("--pooled", help="Also train on all the data in one place.")
    ] = False,
    leave_one_out: Annotated[
        bool,
        typer.Option("--leave-one-out", help="Also run a federation without each site in turn."),
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Run a real federation on this machine: separate processes, TLS and secure sums.

    It counts, trains, calibrates and evaluates. Run again with the same --out, it resumes.
    """
    from fedward_strategies.recipes.study_file import read_study

    study = read_study(study_file)
    if seed is not None:
        study = study.model_copy(update={"seed": seed})
    sources = _sources(site, site_file, cut, parts)
    summary = run_with_view(study, sources, output, pooled=pooled, leave_one_out=leave_one_out)
    if as_json:
        print_json(summary.model_dump(mode="json"))
    else:
        print_summary(summary, output)
    if summary.status == "partial":
        raise typer.Exit(PARTIAL_EXIT_CODE)


def run_with_view(
    study: "Study", sources: Mapping[str, "DataSource"], output: Path, **comparisons: bool
) -> "Summary":
    from fedward.cli.simulate_view import LiveView
    from fedward.simulation import run
    from fedward.simulation.output import Output

    with LiveView(study) as view:
        return run.simulate(study, sources, Output(output), view, **comparisons)


def print_summary(summary: "Summary", output: Path) -> None:
    from rich.table import Table

    from fedward.simulation.output import Output
    from fedward_core.report import percent

    def number(value: float | None) -> str:
        return "too few" if value is None else f"{value:.2f}"

    sites = summary.sites.values()
    table = Table("On test patients", *summary.sites, box=None)
    table.add_row("Patients", *(str(site.test_patients) for site in sites))
    first = next(iter(sites))
    for index, name in enumerate(first.auc):
        table.add_row(f"AUC, {name}", *(number(site.auc[name]) for site in sites))
        yardsticks = {
            "alone": [site.gain.classes[index].alone for site in sites],
            "pooled": [site.pooled_auc[name] if site.pooled_auc else None for site in sites],
            "left out": [site.left_out.auc[name] if site.left_out else None for site in sites],
        }
        for label, values in yardsticks.items():
            if any(value is not None for value in values):
                table.add_row(f"  {label}", *map(number, values), style="dim")
    target = percent(summary.confidence)
    table.add_row(f"Coverage (target {target})", *(percent(site.coverage) for site in sites))
    table.add_row("Mean set size", *(number(site.set_size) for site in sites))
    table.add_row("Referred", *(percent(site.referral_rate) for site in sites))
    out.print(table)
    if summary.status == "partial":
        out.print("Partial: not every site took part in every round.")
    out.print(f"Report:  {Output(output).report}\nRelease: {Output(output).release}")


def _sources(
    site: list[str] | None, site_file: list[str] | None, cut: Path | None, parts: int
) -> dict[str, "DataSource"]:
    from fedward_client.home import DataSource

    if cut:
        if site or site_file:
            raise InputError(
                "--cut makes its own sites, so it cannot go with --site or --site-file.",
                "Leave one out. The folder's own site.yaml applies to every part.",
            )
        return {f"site-{n + 1}": DataSource(folder=cut, cut=(n, parts)) for n in range(parts)}
    folders = _by_site("--site", "FOLDER", site)
    site_files = _by_site("--site-file", "FILE", site_file)
    for name in site_files.keys() - folders.keys():
        raise InputError(
            f"--site-file names '{name}', which is no site.", "Use a name from --site."
        )
    return {
        name: DataSource(folder=folder, site_file=site_files.get(name))
        for name, folder in folders.items()
    }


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
