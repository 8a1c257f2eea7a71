"""`fedward prune`"""

from pathlib import Path
from typing import Annotated

import typer

from fedward.cli.console import Json, Verbose, out, print_json, progress_bar


def prune(
    home: Annotated[Path, typer.Argument(help="The coordinator's home.")],
    study: Annotated[
        str | None, typer.Option(help="One study's name, or the start of its hash, and not all.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Delete. Without it, only say what.")] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Delete finished studies' uploads and seeds. Audit checks 4 and 5 can then never be made.

    Of a study that version 0.1.0 ran, it also deletes the calibration and test histograms, which
    give patients' labels away. Check 6 then stops at the model.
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
