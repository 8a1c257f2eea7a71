"""`fedward demo`"""

from enum import StrEnum
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fedward
from fedward.cli.console import Verbose, out, progress_bar
from fedward_core.errors import InputError

if TYPE_CHECKING:
    from fedward.demo.breast_sites import Hospital
    from fedward.demo.echo_sites import Drawn

DEFAULT_OUT = Path("demo-out")
PATIENTS = 300
ECHO_PATIENTS = 150
LATER_PATIENTS = 60
PICTURED = 3
MONITORED = "north"


class Story(StrEnum):
    """The demos, each named after the recipe that it shows."""

    STANDARD = "standard"
    CHDNET = "chdnet"
    MANET = "manet"


_OPENINGS = {
    Story.STANDARD: "Three made-up hospitals, with synthetic breast ultrasound of no real patient.",
    Story.CHDNET: "Three made-up hospitals, with synthetic echo loops of no real patient.",
    Story.MANET: "Four made-up hospitals, with synthetic retinas of no real infant. Three label "
    "one training infant in five, and west labels none.",
}


def demo(
    output: Annotated[Path, typer.Option("--out", help="The folder to write to.")] = DEFAULT_OUT,
    recipe: Annotated[
        Story,
        typer.Option(
            help="Which demo to run: breast ultrasound (standard), heart defects in echo loops "
            "(chdnet), or retinopathy of prematurity with few labels (manet)."
        ),
    ] = Story.STANDARD,
    hearts: Annotated[
        bool,
        typer.Option("--hearts", help="Outline beating hearts, and measure ejection fractions."),
    ] = False,
    repeatable: Annotated[
        bool, typer.Option("--repeatable", help="Give the same model on every run.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Train, check for drift and audit, on synthetic images. Nothing is downloaded."""
    from fedward.cli.simulate import print_summary, run_with_view
    from fedward.demo.breast_sites import HOSPITALS
    from fedward.demo.retina_sites import INFANTS, WITHOUT_LABELS
    from fedward_client.home import DataSource
    from fedward_core.files import write_atomic
    from fedward_strategies.recipes.study_file import read_study

    if hearts:
        from fedward.demo.heart_story import tell

        if recipe is not Story.STANDARD or repeatable:
            raise InputError("--hearts is a demo of its own.", "Leave out every option but --out.")
        _audit(output, tell(output))
        return
    out.print(_OPENINGS[recipe])
    hospitals = HOSPITALS | (WITHOUT_LABELS if recipe is Story.MANET else {})
    patients = {Story.CHDNET: ECHO_PATIENTS, Story.MANET: INFANTS}.get(recipe, PATIENTS)
    data = output / "synthetic-data"
    folders = {name: data / name for name in hospitals}
    for name, folder in folders.items():
        _write(recipe, folder, hospitals[name], patients, name in HOSPITALS)
    study_file = resources.files("fedward.demo") / f"{recipe}.yaml"
    write_atomic(data / "study.yaml", study_file.read_bytes() + b"repeatable: true\n" * repeatable)
    sources = {name: DataSource(folder=folder) for name, folder in folders.items()}
    print_summary(run_with_view(read_study(data / "study.yaml"), sources, output), output)
    _monitor(recipe, data, output)
    _audit(output, list(hospitals))


def _write(
    recipe: Story, folder: Path, hospital: "Hospital", count: int, labelled: bool
) -> "Drawn":
    from fedward.demo.breast_sites import write_patients
    from fedward.demo.echo_sites import write_loops
    from fedward.demo.retina_sites import write_infants

    if recipe is Story.CHDNET:
        return write_loops(folder, hospital, count, labelled=labelled)
    write = write_infants if recipe is Story.MANET else write_patients
    write(folder, hospital, count, labelled=labelled)
    return {}


def _monitor(recipe: Story, data: Path, output: Path) -> None:
    """Two later months at one hospital: one as before, and one after its scanner is replaced."""
    from fedward.cli.drift import print_findings
    from fedward.demo.breast_sites import HOSPITALS, with_new_scanner
    from fedward.simulation.output import Output
    from fedward_client.drift.monitor import report_drift

    hospital, home = HOSPITALS[MONITORED], Output(output).site(MONITORED).path
    for name, story, scanning in (
        ("unchanged", "with nothing changed", hospital),
        ("new-scanner", "after its scanner is replaced", with_new_scanner(hospital)),
    ):
        folder = data / f"{MONITORED}-{name}"
        drawn = _write(recipe, folder, scanning, LATER_PATIENTS, False)
        with progress_bar() as progress:
            findings = report_drift(folder, home, progress=progress)
        out.print(f"\nNew patients at {MONITORED}, {story}")
        print_findings(findings)
        if drawn:
            _locate(folder, drawn, home, output)


def _locate(folder: Path, drawn: "Drawn", home: Path, output: Path) -> None:
    """Predict the new loops, and compare with where their defects were drawn."""
    from fedward.demo.echo_sites import landing
    from fedward.simulation.output import Output

    table, pictures = output / f"{folder.name}.csv", output / f"{folder.name}-pictures"
    model = fedward.load(Output(output).release, home=home)
    shown = [folder / file for file, defects in drawn.items() if defects][:PICTURED]
    with progress_bar() as progress:
        predictions = model.predict(folder, progress=progress)
        model.predict(*shown, explain=pictures, progress=progress)
    predictions.write_csv(table)
    found = landing(predictions.rows, drawn)
    out.print(
        f"Of {found.defects} defects in these loops:\n"
        f"  {found.key_frames:.0%} of the key frames show the defect "
        f"({found.key_frames_by_chance:.0%} by chance)\n"
        f"  {found.boxes:.0%} have their best box on it ({found.boxes_by_chance:.0%} by chance)\n"
        f"Predictions: {table}\nPictures: {pictures}"
    )


def _audit(output: Path, names: list[str]) -> None:
    from fedward.simulation.output import Output
    from fedward_core.files import write_atomic
    from fedward_strategies.audit import report, verify

    run = Output(output)
    sites = [run.site(name).path for name in names]
    with progress_bar() as progress:
        result = verify.audit(run.coordinator.path, sites, release=run.release, progress=progress)
    write_atomic(output / "audit.html", report.html(result))
    out.print(f"\nAudit: {result.headline}\nReport: {output / 'audit.html'}")
    if not result.ok:
        raise typer.Exit(1)
