"""chdnet with and without its feedback cell.

    python -m benchmarks recipes/chdnet TASK... --cache DIR

Each seed leaves another hospital out of training. "Own" is the test patients of those that
trained, and "left out" every patient of the one that did not.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from benchmarks.support.recipe_task import difference, sites_in, study_in, trained
from fedward_client.evaluation.sections.noise_sweep import noisy
from fedward_client.recipes.chdnet.report import box_rates
from fedward_client.training.features import features_of
from fedward_core.arrays import Flags
from fedward_core.progress import silent
from fedward_core.study.splits import Split
from fedward_core.training.data import Sample, SplitData
from fedward_strategies.recipes.chdnet.model import Network
from fedward_strategies.statistics.metrics import auc_of
from fedward_strategies.statistics.task import SINGLE_LABEL

SIGMAS = (0.01, 0.03, 0.05)
Figures = dict[str, float]


def gathered(sites: Sequence[SplitData], splits: Sequence[Split]) -> tuple[list[Sample], Flags]:
    parts = [(site.samples[split], site.cases[split].truth) for site in sites for split in splits]
    return [each for part, _ in parts for each in part], np.concatenate([t for _, t in parts])


def diagnosis(network: Network, samples: list[Sample], truth: Flags, sigma: float = 0) -> Figures:
    """AUC, sensitivity and specificity are for the last class."""
    random = np.random.default_rng(0)
    features = features_of(
        network, lambda n: noisy(samples[n].frames(), sigma, random), len(samples), silent
    )
    outputs = network.outputs(features, 1.0)
    said = outputs.logits.argmax(1)
    wrong, called, has = said != truth.argmax(1), said == truth.shape[1] - 1, truth[:, -1]
    figures = {"AUC": auc_of(SINGLE_LABEL.log_odds(outputs.logits)[:, -1], has)}
    if sigma:
        return figures
    with torch.no_grad():
        learned = network.sigma(torch.from_numpy(features[:, : network.head.in_features]))
    doubts = {
        "dropout variance": outputs.uncertainty,
        "the softmax": -SINGLE_LABEL.probabilities(outputs.logits).max(1),
        "learned sigma": learned[:, 0].numpy(),
    }
    return figures | {
        "accuracy": 1 - wrong.mean(),
        "sensitivity": called[has].mean(),
        "specificity": 1 - called[~has].mean(),
        "variance x 1000": 1000 * outputs.uncertainty.mean(),
        "variance x 1000 when right": 1000 * outputs.uncertainty[~wrong].mean(),
        "variance x 1000 when wrong": 1000 * outputs.uncertainty[wrong].mean(),
        **{f"AUC for errors, by {name}": auc_of(each, wrong) for name, each in doubts.items()},
    }


def one_run(task: Path, seed: int, feedback: int, arguments: argparse.Namespace) -> Figures:
    options = {"feedback": feedback, "detector_rounds": arguments.detector_rounds}
    study = study_in(
        task,
        recipe="chdnet",
        recipe_options=options | {"detector": "shared" if feedback else "none"},
        seed=seed,
        image_size=arguments.image_size,
        rounds=arguments.rounds,
    )
    sites = {
        name: data.split_data() for name, data in sites_in(task, study, arguments.cache).items()
    }
    left_out = sites.pop(list(sites)[seed % len(sites)])
    groups = {
        "Own": gathered([*sites.values()], [Split.TEST]),
        "Left out": gathered([left_out], list(Split)),
    }
    with trained(study, sites) as learners:
        network = next(iter(learners.values())).loaded_network()
    figures = {}
    for group, (samples, truth) in groups.items():
        found = diagnosis(network, samples, truth)
        for sigma in SIGMAS if group == "Own" else ():
            found[f"AUC under noise of {sigma}"] = diagnosis(network, samples, truth, sigma)["AUC"]
        if network.detector:
            (boxes,) = box_rates(network, samples, silent)
            found["box precision"] = boxes.precision.value if boxes.precision else np.nan
            found["box recall"] = boxes.recall.value
        figures |= {f"{group}: {name}": float(value) for name, value in found.items()}
    return figures


def spread(values: Sequence[float]) -> str:
    return f"{np.mean(values):.3f} ({min(values):.2f} to {max(values):.2f})" if values else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, nargs="+")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--image-size", type=int, default=96)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--detector-rounds", type=int, default=4)
    arguments = parser.parse_args()
    for task in arguments.tasks:
        table: defaultdict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        for seed in range(arguments.seeds):
            for feedback in (1, 0):
                figures = one_run(task, seed, feedback, arguments)
                print(task.name, seed, feedback, figures, file=sys.stderr, flush=True)
                for name, value in figures.items():
                    table[name][feedback].append(value)
        print(f"\n| `{task.name}` | Without the cell | With it | Difference |\n|---|---|---|---|")
        for name, (plain, cell) in table.items():
            gain = difference(cell, plain) if len(plain) > 1 else ""
            print(f"| {name} | {spread(plain)} | {spread(cell)} | {gain} |", flush=True)
