"""`fedward simulate`"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.cli.console import Json, Verbose, out, print_json
from fedward.cli.study.figures import (
    CENSUS_HELP,
    print_census,
    print_federation_figures,
    print_licence,
)
from fedward_core.errors import InputError
from fedward_core.files import typed_path

if TYPE_CHECKING:
    from fedward.simulation.summary import Summary
    from fedward_client.home import DataSource
    from fedward_core.study.config import Study

PARTIAL_EXIT_CODE = 3
_REPEATABLE = (
    "Draw the sites' noise from the seed, so that a rerun gives the same model. "
    "Such noise protects no patient, and the release says so."
)
_CACHE = "Keep prepared images and features here, to speed up later runs. They are patient data."


def simulate(
    study_file: Annotated[Path, typer.Argument(metavar="STUDY.yaml", help="The study file.")],
    output: Annotated[
        Path, typer.Option("--out", help="The folder for the release, the report and the homes.")
    ],
    site: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=FOLDER", help="A hospital and its data. Repeat for three or more."
        ),
    ] = None,
    site_file: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE", help="A hospital's site file, if not in its folder."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, max=2**32 - 1, help="Override the study's seed.")
    ] = None,
    cut: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Divide one folder into sites, in place of --site."),
    ] = None,
    parts: Annotated[int, typer.Option(min=3, max=128, help="How many sites --cut makes.")] = 3,
    pooled: Annotated[
        bool,
        typer.Option("--pooled", help="For comparison, also train on all the data in one place."),
    ] = False,
    leave_one_out: Annotated[
        bool,
        typer.Option("--leave-one-out", help="Also test each site on a model trained without it."),
    ] = False,
    repeatable: Annotated[bool, typer.Option("--repeatable", help=_REPEATABLE)] = False,
    cache: Annotated[Path | None, typer.Option(metavar="DIR", help=_CACHE)] = None,
    census: Annotated[bool, typer.Option("--census", help=CENSUS_HELP)] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Run a study on this machine, with one folder of data for each hospital.

    To resume an interrupted study, repeat the command.
    """
    from fedward_strategies.recipes.study_file import read_study

    study = read_study(study_file)
    if seed is not None:
        study = study.model_copy(update={"seed": seed})
    if repeatable:
        study = study.model_copy(update={"repeatable": True})
    sources = _sources(site, site_file, cut, parts)
    if census or study.census:
        _take_census(study, sources, output, cache, as_json)
        return
    summary = run_with_view(
        study, sources, output, cache, pooled=pooled, leave_one_out=leave_one_out
    )
    print_licence(study)
    if as_json:
        print_json(summary.model_dump(mode="json"))
    else:
        print_summary(summary, output)
    if summary.status == "partial":
        raise typer.Exit(PARTIAL_EXIT_CODE)


def run_with_view(
    study: "Study",
    sources: Mapping[str, "DataSource"],
    output: Path,
    cache: Path | None = None,
    **comparisons: bool,
) -> "Summary":
    from fedward.cli.simulate_view import LiveView
    from fedward.simulation import run
    from fedward.simulation.output import Output

    with LiveView() as view:
        return run.simulate(study, sources, Output(output), view, cache=cache, **comparisons)


def _take_census(
    study: "Study",
    sources: Mapping[str, "DataSource"],
    output: Path,
    cache: Path | None,
    as_json: bool,
) -> None:
    from fedward.cli.simulate_view import LiveView
    from fedward.simulation import run
    from fedward.simulation.output import Output

    with LiveView() as view:
        census = run.take_census(study, sources, Output(output), view, cache)
    if as_json:
        print_json(census.model_dump(mode="json"))
    else:
        print_census(census)


def print_summary(summary: "Summary", output: Path) -> None:
    from fedward.cli.simulate_view import print_site_figures
    from fedward.simulation.output import Output
    from fedward_client.consent.share import share_of
    from fedward_core.study.release import manifest_in
    from fedward_strategies.shared_results import wording_of

    paths = Output(output)
    manifest = manifest_in(paths.release)
    print_federation_figures(manifest)
    print_site_figures(summary, wording_of(manifest.charter.study))
    for name in summary.sites:
        if share := share_of(paths.site(name).study(manifest.charter.digest())):
            out.print(f"{name}: {share}")
    if summary.status == "partial":
        out.print("Partial: not every site took part in every round.")
    out.print(f"Report:  {paths.report}\nRelease: {paths.release}")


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
    if unknown := sorted(site_files.keys() - folders.keys()):
        names = " and ".join(f"'{name}', which is no site" for name in unknown)
        raise InputError(f"--site-file names {names}.", "Use a name from --site.")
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
        paths[name] = typed_path(path)
    return paths
