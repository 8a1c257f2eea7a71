"""Runs `fedward simulate` with default settings on a task, and averages over sites and seeds.

    python -m benchmarks accuracy/simulate DATA/breast --seeds 0 1 2

A task is a folder with a study.yaml and one subfolder a site.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean
from typing import Any


def simulate(task: Path, seed: int, out: Path, study: Path | None = None) -> dict[str, Any]:
    sites = [
        f"--site={folder.name}={folder}" for folder in sorted(task.iterdir()) if folder.is_dir()
    ]
    study = study or task / "study.yaml"
    command = ["simulate", str(study), *sites, f"--seed={seed}", f"--out={out}"]
    started = time.monotonic()
    printed = subprocess.check_output([sys.executable, "-m", "fedward", *command, "--json"])
    return {**json.loads(printed), "seconds": time.monotonic() - started}


def over_sites(summary: dict[str, Any]) -> dict[str, float]:
    """A site whose test patients lack a class has no AUC for it, and is left out of that mean."""
    sites = summary["sites"].values()
    columns = {
        f"AUC {name}": [site["auc"][name] for site in sites] for name in next(iter(sites))["auc"]
    }
    for key in ("coverage", "set_size", "referral_rate"):
        columns[key] = [site[key] for site in sites]
    known = {key: [value for value in row if value is not None] for key, row in columns.items()}
    return {key: mean(row) for key, row in known.items() if row} | {"seconds": summary["seconds"]}


def show(title: str, figures: dict[str, float]) -> None:
    print(title, ", ".join(f"{key} {value:.3f}" for key, value in figures.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="keep each run's output under this folder")
    options = parser.parse_args()
    runs = []
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            out = (options.keep or Path(scratch)) / f"{options.task.name}-{seed}"
            runs.append(over_sites(simulate(options.task, seed, out)))
        show(f"seed {seed}:", runs[-1])
    keys = dict.fromkeys(key for run in runs for key in run)
    show("mean:", {key: mean(run[key] for run in runs if key in run) for key in keys})
