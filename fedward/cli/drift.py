"""`fedward drift`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.cli.console import Json, SiteFile, Verbose, out, print_json, progress_bar
from fedward_core.process import gc_frozen_imports

if TYPE_CHECKING:
    from fedward_client.drift.findings import Findings


def drift(
    folder: Annotated[Path, typer.Argument(help="Recent images or clips. Labels are optional.")],
    home: Annotated[Path, typer.Option(envvar="FEDWARD_HOME", help="The site's home.")],
    study: Annotated[
        str | None,
        typer.Option(help="A study's name or id. Default: the one that the site monitors."),
    ] = None,
    looks_per_year: Annotated[
        int | None,
        typer.Option(
            help="How many reports you plan a year, up to 366. Default: as before, or 12."
        ),
    ] = None,
    site_file: SiteFile = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Report whether a site's images have changed since calibration, and why."""
    with gc_frozen_imports():
        from fedward_client.drift.monitor import report_drift

    with progress_bar() as progress:
        findings = report_drift(folder, home, looks_per_year, site_file, progress, study)
    if as_json:
        print_json(findings.model_dump(mode="json"))
        return
    print_findings(findings)
    for step in findings.next_steps:
        out.print(f"Next:    {step}")


def print_findings(findings: "Findings") -> None:
    from fedward_client.drift.findings import effect_in_words

    verdict = "promise failed" if findings.promise_failed else findings.verdict
    out.print(f"Verdict: {verdict}. {findings.summary}", style="bold")
    figures = [f"study {findings.study}", f"new patients {findings.patients}"]
    if findings.patients_left_out:
        figures.append(f"left out as known to the model {findings.patients_left_out}")
    if findings.skipped:
        figures.append(f"files skipped {len(findings.skipped)}")
    if (size := findings.effect_size) is not None:
        figures.append(f"p = {findings.p_value:.2g}")
        figures.append(f"effect size {size:.2f} ({effect_in_words(size)})")
    if findings.federation:
        figures.append(f"distance from the federation: {findings.federation.grade}")
    out.print(f"Figures: {'; '.join(figures)}")
    for cause in findings.causes:
        out.print(f"Cause:   {cause.text}")
    out.print(f"Report:  {findings.report}")
