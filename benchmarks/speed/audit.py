"""How long a full audit takes for each round of a ResNet-18 study, and in how much memory.

    python -m benchmarks speed/audit [--rounds FEW MANY]

The evidence is the product's own, from three sites. Only their training is replaced, by noise of
ResNet-18's size, which costs an audit the same. It needs Linux, and about 1.5 GB of disk.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np

from fedward_core.training.site import Update
from fedward_core.training.weights import Role
from fedward_server.studies.charter import initial_weights
from fedward_strategies.recipes.study_file import new_study
from tests.support import in_process

GOAL_SECONDS = 1.0
GOAL_GROWTH_MB = 1.0
"""For each round. One vector kept for each would add 22."""

# A process of its own, since the peak of the one that made the evidence is far higher.
AUDIT = """
import pathlib, sys, time
from fedward_strategies.audit.verify import audit
started = time.perf_counter()
result = audit(pathlib.Path(sys.argv[1]))
assert result.checks("passed") == [1, 2, 3, 4, 5, 6], result.headline
print(time.perf_counter() - started, pathlib.Path("/proc/self/status").read_text())
"""


class NoiseWork(in_process.PointsWork):
    def train(self, loss, round_number):
        summed = self.charter.layout.size() - self.charter.layout.size(Role.FROZEN)
        return Update(np.random.default_rng(round_number).random(summed, np.float32) / 1000, 1.0)


def measure(rounds: int) -> tuple[float, float]:
    """The audit's seconds, reading from disk and not from memory, and its peak megabytes."""
    # The sites' points are not the network's features, so their labels cannot be compared.
    settings = {"model": "resnet18", "rounds": rounds, "patience": 0, "check_labels": False}
    study = new_study(**dict(in_process.STUDY) | settings)
    layout = initial_weights(study)[0].model_copy(update={"embedding_width": in_process.FEATURES})
    with tempfile.TemporaryDirectory() as folder:
        with (
            patch.multiple(in_process, LAYOUT=layout, PointsWork=NoiseWork),
            closing(in_process.Federation(Path(folder), study=study)) as federation,
        ):
            federation.run()
        home = federation.output.coordinator.path
        for path in filter(Path.is_file, home.rglob("*")):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        printed = subprocess.check_output([sys.executable, "-c", AUDIT, home], text=True)
    seconds = float(printed.split()[0])
    megabytes = int(re.findall(r"VmHWM:\s*(\d+)", printed)[0]) * 1024 / 1e6
    print(f"{layout.size():,} weights, {rounds} rounds: {seconds:.2f} s, {megabytes:.0f} MB")
    return seconds, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, nargs=2, default=(3, 10), metavar=("FEW", "MANY"))
    few, many = parser.parse_args().rounds
    (_, low), (seconds, high) = measure(few), measure(many)
    growth = (high - low) / (many - few)
    print(f"{seconds / many:.2f} s a round, all included; the goal is under {GOAL_SECONDS:g}.")
    print(f"{growth:.2f} MB more for each round; the goal is under {GOAL_GROWTH_MB:g}.")
    raise SystemExit(seconds / many >= GOAL_SECONDS or growth >= GOAL_GROWTH_MB)
