"""Compares settings without a look at a test patient.

    python -m benchmarks.search DATA/echo --cache FOLDER "{}" "{image_size: 168}"

It cross-validates over the training and validation patients of seed 0. Each setting is YAML.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
import yaml

from benchmarks.cached_task import Cached, SplitOf, Task, federate
from fedward_core.study.splits import Split, part_of, split_of


def fold_of(fold: int, folds: int) -> SplitOf:
    def split(patient: str) -> Split:
        own = split_of(patient, 0)
        if own in (Split.TEST, Split.CALIBRATION):
            return Split.CALIBRATION  # Counted, and never scored.
        return Split.TEST if part_of(patient, folds) == fold else own

    return split


def cross_validate(task: Task, folds: int) -> str:
    cached = Cached(task)
    aucs, rounds = [], []
    for split in (fold_of(fold, folds) for fold in range(folds)):
        run = federate(cached, task.study, split)
        rounds.append(len(run.state.training_losses))
        for name in task.names():
            rows = task.rows(split, name)[Split.TEST]
            aucs.append([task.auc(each[name], rows) for each in (run.shared, run.personalised)])
    shared, personalised = np.nanmean(aucs, axis=0)
    return f"shared {shared:.3f}, personalised {personalised:.3f}, rounds {rounds}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("settings", nargs="+")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    for settings in options.settings:
        started = time.monotonic()
        task = Task(options.task, options.cache, **yaml.safe_load(settings))
        result = cross_validate(task, options.folds)
        print(f"{settings}: {result} ({time.monotonic() - started:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
