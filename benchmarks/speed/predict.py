"""`fedward predict` with uncertainty, against one eager pass over the same network.

python -m benchmarks speed/predict IMAGES
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.support.comparison import Comparison, Setup, markdown
from benchmarks.support.stopwatch import timed
from benchmarks.support.synthetic import breast_study, write_scans
from fedward.simulation.output import Output
from fedward_client.home import DataSource
from fedward_core.study.release import read_release
from fedward_strategies.statistics.task import task_of
from tests.support.command import read_rows
from tests.support.small_study import run_in_process

IMAGES = 1000
NETWORKS = {"the default model": {}, "a fine-tuned ResNet-18": {"model": "resnet18"}}
"""Of the default model, the eager pass runs the backbone alone, and so gives no logits."""
BRIEF = {"rounds": 1, "batch_size": 2, "confidence": 0.8, "guarantee": "overall"}
BRIEF |= {"compare_alone": False, "personalise": False}
PATIENTS_A_SITE = 24
TOLERANCE = 1e-5


def compare(setup: Setup | None, images: int = IMAGES) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        write_scans(scratch / "scans", images)
        sites = {name: DataSource(folder=scratch / name) for name in "abc"}
        for seed, site in enumerate(sites.values(), 1):
            write_scans(site.folder, PATIENTS_A_SITE, seed)
        for name, settings in NETWORKS.items():
            study = breast_study(**BRIEF | settings)
            release = run_in_process(study, sites, Output(scratch / name)).release
            yield from side_by_side(f"{images:,} through {name}", release, scratch / "scans")


def side_by_side(work: str, release: Path, scans: Path) -> Iterator[Comparison]:
    table = release.with_name("predictions.csv")
    with timed("The eager script") as script:
        eager = _run("benchmarks.peers.eager_pass", release, scans)
    with timed("fedward predict") as command:
        our = _run("benchmarks.support.timed_command", "predict", release, scans, "--csv", table)
    if not read_release(release).study.is_frozen:
        _require_same_probabilities(table, np.array(eager["logits"]), release)
    for part, ours, peer, theirs in (
        ("scoring", our["scoring"], "one eager pass", eager["scoring"]),
        ("`Model.predict`", our["call"], "and reading", eager["reading"] + eager["scoring"]),
        ("the command", command.seconds, "its whole script", script.seconds),
    ):
        yield Comparison(f"Predicting {work}: {part}", "s", ours, peer, theirs, at_most=0.4)


def _run(*arguments: object) -> dict:
    printed = subprocess.check_output([sys.executable, "-m", *map(str, arguments)])
    return json.loads(printed.splitlines()[0])


def _require_same_probabilities(table: Path, logits: np.ndarray, folder: Path) -> None:
    release = read_release(folder)
    study, temperature = release.study, release.manifest.calibration.temperature
    theirs = task_of(study).probabilities(logits / temperature)
    ours = [[float(row[f"p_{name}"]) for name in study.classes] for row in read_rows(table)]
    if np.abs(theirs - ours).max() > TOLERANCE:
        raise RuntimeError("The probabilities are not the eager pass's.")
    if np.ptp(theirs, axis=0).max() < 10 * TOLERANCE:
        raise RuntimeError("Every image scores the same, so their agreement shows nothing.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int)
    print(markdown(compare(None, parser.parse_args().images)))
