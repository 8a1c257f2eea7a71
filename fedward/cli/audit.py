"""`fedward audit`"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.cli.console import Json, Verbose, out, print_json, progress_bar
from fedward_core.errors import InputError, printable

if TYPE_CHECKING:
    from fedward_strategies.audit.verify import Audit

_STYLES = {"passed": "green", "failed": "red", "not made": "yellow"}


def audit(
    home: Annotated[Path, typer.Argument(help="A coordinator's or site's home, or a bundle.")],
    against: Annotated[
        list[Path] | None,
        typer.Option(help="Another party's home or bundle, to compare. Repeatable."),
    ] = None,
    root: Annotated[
        str | None,
        typer.Option(metavar="FINGERPRINT", help="The coordinator's expected fingerprint."),
    ] = None,
    site: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FINGERPRINT", help="A site's expected fingerprint. Repeatable."),
    ] = None,
    release: Annotated[
        Path | None, typer.Option(help="Also verify this copy of the release.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report to this file.")] = None,
    export: Annotated[
        Path | None, typer.Option(help="Write a bundle of the evidence to this new folder.")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Include uploads and seeds, which give every sum.")
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Verify offline who took part, what left each site, and that the release is the true sum."""
    from fedward_core.files import write_atomic
    from fedward_strategies.audit import bundle, verify
    from fedward_strategies.audit import report as reports

    if full and not export:
        raise InputError("--full applies to an export.", "Add --export FOLDER.")
    if release and not release.is_dir():
        raise InputError(f"{release} is not a folder.", "Give --release a release folder.")
    for output in filter(None, (report, export)):
        bundle.require_outside(output, home, *(against or ()))
    fingerprints = parse_fingerprints(root, site or [])
    with progress_bar() as progress:
        if export:
            progress("Exporting", 0, 1)
            bundle.export(home, export, full=full)
        result = verify.audit(
            home, against or (), fingerprints=fingerprints, release=release, progress=progress
        )
    if report:
        write_atomic(report, reports.html(result))
    written = {"report": report, "bundle": export}
    if as_json:
        print_json(reports.as_json(result) | {k: str(v) if v else None for k, v in written.items()})
    else:
        _print(result)
        for name, path in written.items():
            if path:
                out.print(f"The {name} is in {path}.")
    if not result.ok:
        raise typer.Exit(1)


def parse_fingerprints(root: str | None, sites: list[str]) -> dict[str, str]:
    from fedward_strategies.audit.results import COORDINATOR

    given = {} if root is None else {COORDINATOR: root}
    for option in sites:
        name, _, text = option.partition("=")
        given[name] = text
    for party, text in given.items():
        digits = re.sub(r"[-: ]", "", text.lower())
        if not re.fullmatch(r"[0-9a-f]{32}", digits):
            raise InputError(
                f"'{text}' is not a fingerprint for {party}.",
                "Give all eight groups of four hexadecimal digits; for a site, after NAME=.",
            )
        given[party] = "-".join(re.findall("....", digits))
    return given


def _print(result: "Audit") -> None:
    from fedward_strategies.audit.budgets import budgets
    from fedward_strategies.audit.overview import overviews

    record = result.record
    _line(f"The record of {record.name(record.keeper)}, in {record.folder}")
    for study in overviews(record):
        kind = f", a recalibration of {study.recalibrates}" if study.recalibrates else ""
        kind += f", starting from {' after '.join(study.lineage)}" if study.lineage else ""
        _line(f"Study {study.label}{kind}")
        for party, fingerprint in study.fingerprints.items():
            _line(f"  {fingerprint}  {party}{' (compared)' if party in result.compared else ''}")
    for site, spent in budgets(record).items():
        _line(
            f"Differential privacy spent by {site}: epsilon {spent.epsilon:g}, delta "
            f"{spent.delta:g}; studies without noise: {spent.other_studies}"
        )
    out.print()
    for verdict in result.verdicts:
        line = f"{verdict.check}. {verdict.status:8}  {verdict.claim}. {verdict.detail}"
        _line(line, _STYLES[verdict.status])
    out.print()
    for finding in result.findings:
        _line(str(finding), "red")
    _line(result.headline, "bold")


def _line(text: str, style: str | None = None) -> None:
    out.print(printable(text), style=style)
