"""`fedward prune`"""

from pathlib import Path
from typing import Annotated

import typer

from fedward.cli.console import Json, Verbose, out, print_json, progress_bar


def prune(
    home: Annotated[Path, typer.Argument(help="The coordinator's home.")],
    study: Annotated[
        str | None,
        typer.Option(help="A study's name, or the start of its id. Default: every study."),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Delete the files. Without this, only list them.")
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Free disk space by deleting the uploads and seeds of finished studies.

    An audit can then never recompute their sums. For a study that version 0.1.0 ran, it also
    deletes the calibration and test sums, which give patients' labels away.
    """
    from fedward_server.home import CoordinatorHome
    from fedward_server.studies import pruning

    with progress_bar() as progress:
        freed = pruning.prune(CoordinatorHome(home), study, dry_run=not yes, progress=progress)
    if as_json:
        print_json({"deleted": yes, "bytes": freed})
        return
    for label, size in freed.items():
        out.print(f"{'Pruned' if yes else 'Would prune'} {size / 1e6:.1f} MB of study {label}.")
    if not freed:
        out.print("No finished study has uploads or seeds left.")
    elif not yes:
        out.print("Add --yes to delete. To keep a copy: fedward audit HOME --export FOLDER --full")
