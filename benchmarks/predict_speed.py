"""`fedward predict` with uncertainty, against one eager pass over the same network.

python -m benchmarks.predict_speed IMAGES
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import fedward
from benchmarks.comparison import Comparison, Setup, markdown
from benchmarks.made_up import breast_study, write_scans
from benchmarks.stopwatch import timed
from fedward.simulation.layout import Output
from fedward_client.home import DataSource
from fedward_core.release import read_release
from fedward_strategies.conformal import prediction_sets
from tests.client.small_study import run_in_process

IMAGES = 1000
NETWORKS = {"DINOv2-small": {}, "ResNet-18": {"model": "resnet18"}}
BRIEF = {"rounds": 1, "batch_size": 2, "confidence": 0.8, "guarantee": "overall"}
BRIEF |= {"compare_alone": False, "personalise": False}
"""The least study whose sets differ from image to image."""
PATIENTS_A_SITE = 24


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
    with timed("The eager script") as script:
        eager = json.loads(_run("benchmarks.eager_pass", release, scans))
    with timed("fedward predict") as command:
        _run("fedward", "predict", release, scans, "--csv", release.with_name("predictions.csv"))
    model, latest = fedward.load(release), {}

    def note(activity: str, done: int, total: int) -> None:
        latest[activity] = time.perf_counter()

    with timed("Model.predict") as call:
        predictions = model.predict(scans, progress=note)
    _require_same_sets(predictions, np.array(eager["logits"]), release)
    scoring = latest["Scoring"] - latest["Reading images"]
    for part, ours, peer, theirs in (
        ("scoring", scoring, "one eager pass", eager["scoring"]),
        ("`Model.predict`", call.seconds, "and reading", eager["reading"] + eager["scoring"]),
        ("the command", command.seconds, "its whole script", script.seconds),
    ):
        yield Comparison(f"Predicting {work}: {part}", "s", ours, peer, theirs, at_most=0.5)


def _run(*arguments: object) -> bytes:
    return subprocess.check_output([sys.executable, "-m", *map(str, arguments)])


def _require_same_sets(predictions: fedward.Predictions, logits: np.ndarray, release: Path) -> None:
    study, calibration = predictions.study, read_release(release).manifest.calibration
    thresholds = calibration.thresholds(study.confidence)
    flags = prediction_sets(logits / calibration.temperature, thresholds, study.multi_label)
    sets = [tuple(np.compress(row, study.classes)) for row in flags]
    if sets != [row.set for row in predictions.rows]:
        raise RuntimeError("The sets are not the eager pass's.")
    if len(sets) > 100 and len(set(sets)) == 1:
        raise RuntimeError("Every set is the same, so their agreement shows nothing.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int)
    print(markdown(compare(None, parser.parse_args().images)))
