"""`fedward study report`"""

from pathlib import Path
from typing import Annotated

import typer

from fedward.cli.console import Json, Verbose, out, print_json
from fedward.cli.federation import Home

_STUDY = "A study's name, or the start of its id. Default: the latest."
_RESULTS = "A site's results-to-share.json, to add that site's own figures. Repeatable."


def report(
    home: Home,
    target: Annotated[Path, typer.Option("--out", help="A new or empty folder.")],
    study: Annotated[str | None, typer.Argument(help=_STUDY)] = None,
    site_results: Annotated[list[Path] | None, typer.Option(help=_RESULTS)] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Write a study's report, with tables and figures for a paper."""
    from fedward_core.files import require_empty
    from fedward_server.home import CoordinatorHome
    from fedward_server.report.files import PAPER_FOLDER, REPORT_FILE
    from fedward_server.report.opening import study_opening
    from fedward_server.report.writing import account_of, write_report
    from fedward_server.studies.store import StudyStore

    account = account_of(CoordinatorHome(home), StudyStore(home).find(study), site_results or ())
    require_empty(target)
    write_report(path := target / REPORT_FILE, account)
    headline = study_opening(account).headline
    paper = str(target / PAPER_FOLDER) if account.manifest else None
    if as_json:
        print_json({"headline": headline, "report": str(path), "paper": paper})
    else:
        out.print(f"{headline}\nReport: {path}" + (f"\nFor a paper: {paper}" if paper else ""))
