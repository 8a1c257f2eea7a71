"""Does pre-training on clips help when few of them have labels?

    python -m benchmarks recipes/triplet TASK --cache DIR

A site keeps the labels of a few training patients of each class, and the others' clips are
unlabelled. The figure is the shared model's AUC over all the sites' test and calibration patients,
who influence no weight. `--choosing` scores the validation patients and the hidden labels instead.
"""

import argparse
import json
import sys
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.support.recipe_task import difference, sites_in, study_in, trained
from fedward_core.arrays import Flags
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels, SplitData
from fedward_strategies.statistics.metrics import auc_of
from fedward_strategies.statistics.task import SINGLE_LABEL

NONE = {"pretrain_rounds": 0}
ARMS = {
    "ImageNet": (True, NONE),
    "ImageNet, hard triplet": (True, {}),
    "ImageNet, InfoNCE": (True, {"loss": "infonce"}),
    "ImageNet, RGB input": (True, NONE | {"three_channels": False}),
    "Random": (False, NONE),
    "Random, hard triplet": (False, {}),
}
"""Whether each starts from ImageNet weights, and its options."""


def with_few_labels(split_data: SplitData, patients: int, choosing: bool) -> SplitData:
    """Its test split holds all who are to be scored."""
    cases, samples = split_data.cases[Split.TRAIN], split_data.samples[Split.TRAIN]
    random = np.random.default_rng(0)
    kept = [random.permutation(np.unique(cases.patients[has]))[:patients] for has in cases.truth.T]
    labelled = np.isin(cases.patients, np.concatenate(kept))

    def whole(split: Split) -> tuple[Split, Flags]:
        return split, np.ones(len(split_data.cases[split]), bool)

    scored = [whole(Split.TEST), whole(Split.CALIBRATION)]
    if choosing:
        scored = [whole(Split.VALIDATION), (Split.TRAIN, ~labelled)]
    parts = {Split.TRAIN: [(Split.TRAIN, labelled)], Split.TEST: scored}
    parts[Split.VALIDATION] = [(Split.TRAIN, np.zeros_like(labelled))]
    new_cases, new_samples = {}, {}
    for split, sources in parts.items():
        rows = [split_data.samples[s][row] for s, among in sources for row in np.flatnonzero(among)]
        truth = np.concatenate([split_data.cases[s].truth[among] for s, among in sources])
        owners = np.unique([each.patient for each in rows], return_inverse=True)[1]
        new_cases[split], new_samples[split] = Labels(owners, truth), rows
    hidden = [samples[row] for row in np.flatnonzero(~labelled)]
    return replace(
        split_data,
        cases=new_cases,
        samples=new_samples,
        unlabelled=[*split_data.unlabelled, *hidden],
    )


def auc(study: Study, sites: dict[str, SplitData]) -> float:
    with trained(study, sites) as learners:
        logits = np.concatenate([each.outputs(Split.TEST).logits for each in learners.values()])
    truth = np.concatenate([each.cases[Split.TEST].truth for each in sites.values()])
    return auc_of(SINGLE_LABEL.log_odds(logits)[:, -1], truth[:, -1]) or np.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--patients", type=int, default=1, help="labelled, for each class and site")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--study", type=json.loads, default={}, help="further keys, as JSON")
    parser.add_argument("--choosing", action="store_true")
    given = parser.parse_args()

    settings = {
        "recipe": "triplet",
        "model": "resnet18",
        "image_size": 64,
        "rounds": 4,
    } | given.study
    own_options = settings.pop("recipe_options", {})
    found = defaultdict(list)
    for seed in given.seeds:
        study = study_in(given.task, seed=seed, **settings)
        sites = {
            name: with_few_labels(data.split_data(), given.patients, given.choosing)
            for name, data in sites_in(given.task, study, given.cache).items()
        }
        for arm in given.arms:
            pretrained, options = ARMS[arm]
            changes = {"pretrained": pretrained, "recipe_options": own_options | options}
            began = time.process_time()
            found[arm].append(auc(study_in(given.task, seed=seed, **settings | changes), sites))
            spent = time.process_time() - began
            print(f"seed {seed}, {arm}: {found[arm][-1]:.3f} ({spent:.0f} s)", file=sys.stderr)

    print("| Start and pre-training | Mean AUC | Range | Against the same start alone |")
    print("|---|---|---|---|")
    for arm, values in found.items():
        start = arm.partition(",")[0]
        gain = difference(values, found[start]) if arm != start and start in found else ""
        print(
            f"| {arm} | {np.mean(values):.3f} | {min(values):.2f} to {max(values):.2f} | {gain} |"
        )
    print()
    for ours, other in (
        ("ImageNet, hard triplet", "ImageNet, InfoNCE"),
        ("Random, hard triplet", "ImageNet"),
    ):
        if ours in found and other in found:
            print(f"- {ours} against {other}: {difference(found[ours], found[other])}")
