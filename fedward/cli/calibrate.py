"""`fedward calibrate`"""

from pathlib import Path
from typing import Annotated

import typer

from fedward.cli.console import Json, SiteFile, Verbose, err, out, print_json, progress_bar
from fedward.cli.predict import ReleaseFolder
from fedward.cli.study.figures import print_unfit
from fedward_core.process import gc_frozen_imports


def calibrate(
    release: ReleaseFolder,
    folder: Annotated[Path, typer.Argument(help="The hospital's own images. Labels are optional.")],
    home: Annotated[Path, typer.Option(help="The folder that keeps the result. It can be new.")],
    site_file: SiteFile = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Discard an earlier calibration of this release.")
    ] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Test a release and set its thresholds at a hospital that took no part in the study."""
    with gc_frozen_imports():
        from fedward_client.calibration import newcomer
    from fedward_core.report import interval
    from fedward_core.report.formatting import stated_percent
    from fedward_core.study.release import manifest_in
    from fedward_strategies.shared_results import wording_of

    with progress_bar() as progress:
        done = newcomer.calibrate(release, folder, home, site_file, replace, progress)
    if as_json:
        print_json(done.model_dump(mode="json"))
        return
    out.print(f"Release:  {done.study}, signed by the coordinator {done.coordinator}")
    out.print(f"Study id: {done.study_id}")
    out.print(f"Patients: {done.patients}, of whom {done.labelled_patients} labelled")
    distance, unfamiliar = done.federation.mean_distance.value, done.federation.unfamiliar.value
    out.print(
        f"Distance: {done.federation.grade} ({distance:.2f} standard deviations from the "
        f"federation; {unfamiliar:.0%} unfamiliar)"
    )
    print_unfit(done.unfit_reasons, "Here the model")
    if figures := done.results.decision:
        out.print(f"Disease not ruled out: {interval(figures.sensitivity)}")
        out.print(f"Negatives cleared:     {interval(figures.cleared)}")
        out.print(f"Undecided:             {interval(figures.undecided)}")
    for each in () if figures else done.results.own_rule:
        sets = f"coverage {interval(each.coverage)}, referred {interval(each.referral)}"
        out.print(f"At {stated_percent(each.confidence)}:   {sets}")
    if words := wording_of(manifest_in(release).charter.study):
        for sentence, _ in words.findings(done.results.figures):
            out.print(f"Result:   {sentence}")
    out.print(f"Report:   {done.report}")
    for file in done.skipped:
        err.print(f"Skipped {file.file}: {file.reason}")
    unlabelled = "Without labels the shared thresholds stay, and promise this hospital nothing."
    for note in done.notes if done.labelled_patients else [unlabelled]:
        err.print(note)
