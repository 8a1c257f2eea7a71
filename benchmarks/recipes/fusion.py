"""The fusion recipe against its base network, the vote and the average.

    python -m benchmarks recipes/fusion DATA/fundus --cache FOLDER --seeds 0 1 2 3

One training a seed gives every row. The RBF SVM is fitted afterwards, to the same features.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
import yaml
from sklearn.metrics import cohen_kappa_score, recall_score
from sklearn.svm import LinearSVC

from benchmarks.support.recipe_task import difference, disease_auc, learners_of, sites_in, study_in
from fedward_client.recipes.fusion.report import NAMES, ways_to_answer
from fedward_client.training.centralised import fit
from fedward_client.training.learner import Learner
from fedward_core.study.config import Study
from fedward_core.study.splits import Split
from fedward_strategies.recipes.fusion.svm import SvmStage, class_weights
from tests.support.svm import svm_fitted

MEASURES = ("AUC", "Accuracy", "Sensitivity", "Specificity", "Kappa")


def agreement(network, learners: list[Learner]) -> float:
    """With scikit-learn's SVM on the pooled training images, over the test images."""

    def pooled(split: Split) -> torch.Tensor:
        rows = [each.features(split) for each in learners]
        return torch.from_numpy(np.concatenate(rows)).double()

    def inputs(features: torch.Tensor) -> np.ndarray:
        return network.svm.standardised(features[:, : network.joined_width]).numpy()

    present = [each.cases(Split.TRAIN).truth[:, 1:] for each in learners]
    weights = np.concatenate([class_weights(each) for each in present]).ravel()
    peer = LinearSVC(C=network.study.recipe_options["c"], dual=False, tol=1e-8)
    peer.fit(inputs(pooled(Split.TRAIN)), np.concatenate(present).ravel(), weights)
    others = pooled(Split.TEST)
    return float(np.mean(peer.predict(inputs(others)) == network.logits(others).argmax(1).numpy()))


def one_seed(study: Study, task: Path, cache: Path) -> tuple[dict[str, list[float]], float, int]:
    """Each way's `MEASURES`, the agreement with scikit-learn, and the linear SVM's steps."""
    sites = {name: data.split_data() for name, data in sites_in(task, study, cache).items()}
    with learners_of(study, sites) as by_name:
        learners = list(by_name.values())
        state = fit(learners, study, learners[0].model)
        options = study.recipe_options | {"combine": "rbf"}
        rbf, _ = svm_fitted(study.model_copy(update={"recipe_options": options}), learners)
        logits = defaultdict(list)
        for each in learners:
            features = each.features(Split.TEST)
            ways = ways_to_answer(each.loaded_network(), features)
            for name, values in (ways | {"rbf": rbf.outputs(features, 1.0).logits}).items():
                logits[name].append(values)
        truth = np.concatenate([each.cases(Split.TEST).truth[:, 1] for each in learners])
        measures = {}
        for name, by_site in logits.items():
            said = np.concatenate(by_site).argmax(axis=1) == 1
            measures[name] = [
                np.nanmean(list(map(disease_auc, learners, by_site))),
                np.mean(said == truth),
                recall_score(truth, said),
                recall_score(~truth, ~said),
                cohen_kappa_score(truth, said),
            ]
        agreed = agreement(learners[0].loaded_network(), learners)
    return measures, agreed, len(state.part_losses[SvmStage.name])


def table(runs: list[Mapping[str, list[float]]]) -> str:
    lines = [f"| | {' | '.join(MEASURES)} |", "|---" * (1 + len(MEASURES)) + "|"]
    by_way = {name: np.array([run[name] for run in runs]).T for name in NAMES}
    for name, rows in by_way.items():
        lines.append(f"| {NAMES[name]} | {' | '.join(f'{row.mean():.3f}' for row in rows)} |")
    for name, other in [*((name, "base") for name in list(NAMES)[1:]), ("linear", "average")]:
        gains = map(difference, by_way[name], by_way[other])
        lines.append(f"| {NAMES[name]} minus {NAMES[other].lower()} | {' | '.join(gains)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path, help="one of two classes")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3])
    parser.add_argument("--settings", type=yaml.safe_load, default={}, help="study keys, as YAML")
    given, runs = parser.parse_args(), []
    for seed in given.seeds:
        study = study_in(given.task, recipe="fusion", seed=seed, **given.settings)
        runs.append(one_seed(study, given.task, given.cache))
        print(f"Seed {seed}: {runs[-1]}", file=sys.stderr, flush=True)
    measures, agreed, steps = zip(*runs, strict=True)
    print(table(list(measures)))
    print(
        f"\nThe linear SVM took {min(steps)} to {max(steps)} steps, and agreed with scikit-learn's "
        f"on {np.mean(agreed):.2%} of the test images."
    )
