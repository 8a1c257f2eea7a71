"""From a cold start to a model as good as the tutorial's FedAvg has after six rounds on `breast`.

Each time is a whole process's. Ours is `fedward simulate` into an empty folder, up to its report.
The further study has another seed, and so other splits and another lesion finder.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.peers import tutorial
from benchmarks.support.comparison import Comparison, Setup, Skipped
from benchmarks.support.recipe_task import study_in
from benchmarks.support.simulation import simulate
from benchmarks.support.stopwatch import timed
from fedward.simulation.output import Output
from fedward_core.study.splits import Split
from fedward_strategies.recipes import network_of
from tests.support.command import read_rows

PEER = "tutorial FedAvg"
_PARTS = {Split.TRAIN: "train", Split.VALIDATION: "train", Split.TEST: "test"}


def compare(setup: Setup) -> Iterator[Comparison]:
    if setup.data is None or not (setup.data / "breast" / "study.yaml").is_file():
        raise Skipped("it needs the task `breast`. Name the public tasks' folder with --data.")
    task = setup.data / "breast"
    # So that no clock runs during a download.
    network_of(study_in(task), fetch_pretrained=True)
    tutorial.pretrained(1)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        cache = f"--cache={scratch / 'cache'}"
        first, our_auc = ours(task, scratch / "first", {}, cache)
        further, _ = ours(task, scratch / "further", {"seed": 1}, cache)
        seconds, auc = theirs(task, Output(scratch / "first"))
    yield Comparison("Default `breast` from a cold start", "s", first, PEER, seconds, at_most=0.25)
    yield Comparison("Its AUC", "", our_auc, PEER, auc, at_least=1)
    yield Comparison(
        "A further study, with `--cache`", "s", further, "the first", first, at_most=0.2
    )


def ours(task: Path, out: Path, settings: dict[str, object], cache: str) -> tuple[float, float]:
    """Seconds, and the mean site AUC for the disease."""
    with timed(f"fedward simulate, {out.name}") as run:
        summary = simulate(task, out, settings, cache)
    aucs = (site["auc"][study_in(task).classes[-1]] for site in summary["sites"].values())
    return run.seconds, statistics.mean(auc for auc in aucs if auc is not None)


def theirs(task: Path, output: Output) -> tuple[float, float]:
    file = output.path / "tutorial.json"
    file.write_text(json.dumps(same_split(task, output)))
    with timed("The tutorial") as run:
        printed = subprocess.check_output([sys.executable, "-m", tutorial.__name__, file])
    return run.seconds, float(printed)


def same_split(task: Path, output: Output) -> list[dict[str, tutorial.Labelled]]:
    """The tutorial trains on every patient that ours does."""
    classes, sites = study_in(task).classes, []
    for folder in filter(Path.is_dir, sorted(task.iterdir())):
        labels = {row["file"]: row["label"] for row in read_rows(folder / "labels.csv")}
        sites.append({"train": [], "test": []})
        for row in read_rows(output.site(folder.name).splits):
            if part := _PARTS.get(Split(row["split"])):
                label = classes.index(labels[row["file"]])
                sites[-1][part].append((str(folder / row["file"]), label))
    return sites
