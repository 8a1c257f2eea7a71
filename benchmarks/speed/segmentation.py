"""Reading and training on `echo` up to the best Dice that MONAI's tutorial loop reaches.

The tutorial has every site's training patients in one place. Ours is the sites' real rounds with
plain sums, for the fewest of ROUNDS that reach that Dice. Both are judged on the calibration
patients, and neither's time counts the judging or the imports.
"""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml

from benchmarks.peers.environment import installed
from benchmarks.support.comparison import Comparison, Setup, Skipped
from benchmarks.support.recipe_task import sites_in, trained
from benchmarks.support.stopwatch import timed
from fedward_core.progress import silent
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_strategies.recipes import network_of
from fedward_strategies.recipes.study_file import new_study
from fedward_strategies.tasks.scoring import scored_outlines
from tests.support.command import read_rows

EPOCHS = 20
"""Twice the tutorial's own."""
ROUNDS = (2, 3, 6)
PEER = "MONAI's tutorial loop"
LOOP = Path(__file__).parents[1] / "peers" / "monai_loop.py"


def compare(setup: Setup) -> Iterator[Comparison]:
    if setup.data is None or not (file := setup.data / "echo" / "outlines.yaml").is_file():
        raise Skipped("it needs the task `echo`. Name the public tasks' folder with --data.")
    task, written = file.parent, yaml.safe_load(file.read_text())
    # So that no clock runs during a download.
    network_of(study := new_study(**written), fetch_pretrained=True)
    their_seconds, their_dice = theirs(task, study, installed(setup.peers))
    for rounds in ROUNDS:
        seconds, dice = ours(task, new_study(**written, rounds=rounds))
        if dice >= their_dice:
            break
    work = f"Segmentation to the same Dice, in {rounds} rounds"
    yield Comparison(work, "s", seconds, PEER, their_seconds, at_most=0.5)
    yield Comparison("Its Dice", "", dice, PEER, their_dice, at_least=1)


def ours(task: Path, study: Study) -> tuple[float, float]:
    """Seconds from an empty cache, and the mean Dice."""
    with tempfile.TemporaryDirectory() as cache:
        with timed(f"Our {study.rounds} rounds") as run:
            sites = sites_in(task, study, Path(cache))
            with trained(study, {n: each.split_data() for n, each in sites.items()}) as learners:
                network = next(iter(learners.values())).loaded_network()
        judged = [e for each in learners.values() for e in each.samples(Split.CALIBRATION)]
        return run.seconds, float(np.mean(scored_outlines(network, judged, silent).dice))


def theirs(task: Path, study: Study, programs: Path) -> tuple[float, float]:
    """Seconds up to its best epoch, and that epoch's mean Dice."""
    files = {Split.TRAIN: [], Split.CALIBRATION: []}
    with tempfile.TemporaryDirectory() as scratch:
        for name, data in sites_in(task, study, Path(scratch)).items():
            masks = {row["file"]: row["mask"] for row in read_rows(task / name / "labels.csv")}
            for split, records in files.items():
                records += [
                    {"image": str(task / name / e.file), "mask": str(task / name / masks[e.file])}
                    for e in data.examples(split)
                ]
        given = {"train": files[Split.TRAIN], "judged": files[Split.CALIBRATION]}
        file = Path(scratch) / "images.json"
        file.write_text(json.dumps(given | {"size": study.image_size, "epochs": EPOCHS}))
        with timed(f"The tutorial's {EPOCHS} epochs"):
            printed = subprocess.check_output([programs / "python", "-P", LOOP, file])
    seconds, dice = max(json.loads(printed.splitlines()[-1]), key=lambda epoch: epoch[1])
    return seconds, dice
