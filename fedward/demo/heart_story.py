"""`fedward demo --hearts`: outline, measure, and compare with the fractions that were drawn."""

from importlib import resources
from pathlib import Path
from statistics import fmean

import fedward
from fedward.cli.console import out, progress_bar
from fedward.cli.drift import print_findings
from fedward.cli.simulate import print_summary, run_with_view
from fedward.demo.breast_sites import HOSPITALS
from fedward.demo.heart_sites import write_hearts
from fedward.simulation.output import Output
from fedward_client.home import DataSource
from fedward_core.files import write_atomic
from fedward_strategies.recipes.study_file import read_study

PATIENTS = 120
LATER_PATIENTS = 30
PICTURED = 3
MONITORED = "north"


def tell(output: Path) -> list[str]:
    """Runs the demo, and returns the hospitals' names."""
    out.print("Three made-up hospitals, with synthetic beating hearts of no real patient.")
    data, run = output / "synthetic-data", Output(output)
    for name, hospital in HOSPITALS.items():
        write_hearts(data / name, hospital, PATIENTS)
    write_atomic(data / "study.yaml", (resources.files(__package__) / "hearts.yaml").read_bytes())
    sources = {name: DataSource(folder=data / name) for name in HOSPITALS}
    print_summary(run_with_view(read_study(data / "study.yaml"), sources, output), output)

    later, home = data / f"{MONITORED}-later", run.site(MONITORED).path
    true = write_hearts(later, HOSPITALS[MONITORED], LATER_PATIENTS, labelled=False)
    model, table, pictures = (
        fedward.load(run.release, home=home),
        output / "answers.csv",
        output / "outlines",
    )
    with progress_bar() as progress:
        predictions = model.predict(later, progress=progress)
        model.predict(*(later / file for file in list(true)[:PICTURED]), explain=pictures)
    predictions.write_answers(table)
    pairs = [(row, true[Path(row.file).name]) for row in predictions.rows]
    errors = [abs(row.value - truth) for row, truth in pairs if row.value is not None]
    held = sum(r.low is not None and r.low <= truth <= (r.high or 0) for r, truth in pairs)
    out.print(f"\nNew patients at {MONITORED}: {len(errors)} of {len(pairs)} loops were measured.")
    if errors:
        out.print(
            f"They are {fmean(errors):.1f} points from the fraction that was drawn, on average, "
            f"and {held} intervals hold it."
        )
    out.print(f"Answers: {table}\nThe outlines that were measured: {pictures}")
    print_findings(fedward.drift(later, home=home))
    return list(HOSPITALS)
