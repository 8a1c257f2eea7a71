"""`fedward demo`"""

from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from fedward.cli.console import Verbose, out, progress_bar

DEFAULT_OUT = Path("demo-out")
PATIENTS = 300
LATER_PATIENTS = 60
MONITORED = "north"


def demo(
    output: Annotated[Path, typer.Option("--out", help="Where everything goes.")] = DEFAULT_OUT,
    verbose: Verbose = False,
) -> None:
    """Run the whole story on synthetic DICOM from three hospitals, with no download."""
    from fedward.cli.simulate import print_summary, run_with_view
    from fedward.demo.hospitals import HOSPITALS, write_patients
    from fedward_client.home import DataSource
    from fedward_core.files import write_atomic
    from fedward_core.study_file import read_study

    out.print("Three made-up hospitals, with synthetic breast ultrasound of no real patient.")
    data = output / "synthetic-data"
    folders = {name: data / name for name in HOSPITALS}
    for name, folder in folders.items():
        write_patients(folder, HOSPITALS[name], PATIENTS)
    write_atomic(data / "study.yaml", (resources.files("fedward.demo") / "study.yaml").read_bytes())
    sources = {name: DataSource(folder=folder) for name, folder in folders.items()}
    print_summary(run_with_view(read_study(data / "study.yaml"), sources, output), output)
    _monitor(data, output)
    _audit(output)


def _monitor(data: Path, output: Path) -> None:
    """Two later months at one hospital: one as before, and one after its scanner is replaced."""
    from fedward.cli.drift import print_findings
    from fedward.demo.hospitals import HOSPITALS, with_new_scanner, write_patients
    from fedward.simulation.layout import Output
    from fedward_client.drift.monitor import report_drift

    hospital, home = HOSPITALS[MONITORED], Output(output).site(MONITORED).path
    for name, story, scanning in (
        ("unchanged", "with nothing changed", hospital),
        ("new-scanner", "after its scanner is replaced", with_new_scanner(hospital)),
    ):
        folder = data / f"{MONITORED}-{name}"
        write_patients(folder, scanning, LATER_PATIENTS, labelled=False)
        with progress_bar() as progress:
            findings = report_drift(folder, home, progress=progress)
        out.print(f"\nNew patients at {MONITORED}, {story}")
        print_findings(findings)


def _audit(output: Path) -> None:
    from fedward.demo.hospitals import HOSPITALS
    from fedward.simulation.layout import Output
    from fedward_core.files import write_atomic
    from fedward_strategies.audit import report, verify

    run = Output(output)
    sites = [run.site(name).path for name in HOSPITALS]
    with progress_bar() as progress:
        result = verify.audit(run.coordinator.path, sites, release=run.release, progress=progress)
    write_atomic(output / "audit.html", report.html(result))
    out.print(f"\nAudit: {result.headline}\nReport: {output / 'audit.html'}")
    if not result.ok:
        raise typer.Exit(1)
