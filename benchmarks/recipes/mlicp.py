"""The sets of `mlicp` on a multi-label task, over seeds.

    python -m benchmarks recipes/mlicp TASK

The default frozen backbone's features are stored once, and each seed trains its own head.
"""

import argparse
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.support.cached_task import Cached, Task
from fedward_client.training.centralised import fit
from fedward_core.study.splits import Split, split_of
from fedward_strategies.recipes.mlicp.options import CONFIDENCES
from fedward_strategies.recipes.mlicp.rates import Rates
from fedward_strategies.statistics import conformal
from fedward_strategies.statistics.task import MULTI_LABEL

VARIANTS = {"Label-sensitive": "per-class", "Plain": "overall"}


def one_seed(cached: Cached, seed: int, figures: dict) -> None:
    task = cached.task
    study, splits = task.study.model_copy(update={"seed": seed}), partial(split_of, seed=seed)
    with ExitStack() as stack:
        rows = (task.rows(splits, name) for name in task.names())
        sites = [stack.enter_context(cached.learner(study, each)) for each in rows]
        fit(sites, study, cached.initial)
        held_out = {
            split: [
                (s.cases(split), s.outputs(split).logits, s.own_logits(split, 1)) for s in sites
            ]
            for split in (Split.CALIBRATION, Split.TEST)
        }
    for variant, guarantee in VARIANTS.items():
        study = study.model_copy(update={"guarantee": guarantee})
        shared, own = (
            [
                conformal.score_histograms(each[n], each[0], study)
                for each in held_out[Split.CALIBRATION]
            ]
            for n in (1, 2)
        )
        for confidence in CONFIDENCES:
            limits = conformal.shared_thresholds(sum(shared), study, confidence)
            members = conformal.shared_thresholds(sum(own), study, confidence)
            by_rule = defaultdict(list)
            for histograms, (cases, logits, own_logits) in zip(
                own, held_out[Split.TEST], strict=True
            ):
                local = conformal.site_thresholds(histograms, members, study, confidence)
                by_rule["Shared"].append(
                    (conformal.prediction_sets(logits, limits, MULTI_LABEL), cases)
                )
                by_rule["The site's"].append(
                    (conformal.prediction_sets(own_logits, local, MULTI_LABEL), cases)
                )
            for rule, results in by_rule.items():
                rates = [list(dict(Rates.of(*each)).values()) for each in results]
                present = np.concatenate([sets[:, 1::2][c.truth] for sets, c in results]).mean()
                means = np.average(rates, axis=0, weights=[len(c) for _, c in results])
                lacking = sum(limit is None for limit in limits[1::2])
                figures[variant, confidence, rule].append([*means, present, lacking])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    cached, figures = (
        Cached(Task(arguments.task, arguments.cache, recipe="mlicp")),
        defaultdict(list),
    )
    for seed in range(arguments.seeds):
        one_seed(cached, seed, figures)
    print("| Variant | Confidence | Rule | Accuracy | Certain | Empty | Favourite |", end="")
    print(" Accuracy where present | Labels with too few |\n" + "|---" * 9 + "|")
    for (variant, confidence, rule), rows in figures.items():
        accuracy, *rates, lacking = np.mean(rows, axis=0)
        error = np.std(rows, axis=0, ddof=1)[0] / np.sqrt(len(rows))
        cells = [f"{100 * accuracy:.1f} ± {100 * error:.1f}", *(f"{100 * r:.1f}" for r in rates)]
        print(f"| {variant} | {confidence:.0%} | {rule} | {' | '.join(cells)} | {lacking:.1f} |")
