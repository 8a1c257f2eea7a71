"""`fedward demo`"""

from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from fedward.cli.console import Verbose, out

PATIENTS = 300


def demo(
    output: Annotated[Path, typer.Option("--out", help="Where everything goes.")] = Path(
        "demo-out"
    ),
    verbose: Verbose = False,
) -> None:
    """Run the whole story on synthetic DICOM from three hospitals, with no download."""
    from fedward.cli.simulate import print_summary, run_with_view
    from fedward.demo.hospitals import HOSPITALS, write_patients
    from fedward_core.files import write_atomic
    from fedward_core.study_file import read_study

    data = output / "synthetic-data"
    folders = {name: data / name for name in HOSPITALS}
    for name, folder in folders.items():
        write_patients(folder, HOSPITALS[name], PATIENTS)
    write_atomic(data / "study.yaml", (resources.files("fedward.demo") / "study.yaml").read_bytes())
    print_summary(run_with_view(read_study(data / "study.yaml"), folders, output), output)
    out.print()
