"""The fusion recipe against its base network, the vote and the average.

    python -m benchmarks recipes/fusion DATA/fundus --cache FOLDER --seeds 0 1 2 3

One training a seed gives every row. For the RBF SVM, add
`--settings '{recipe_options: {combine: rbf}}'`.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import yaml
from sklearn.metrics import cohen_kappa_score, recall_score

from benchmarks.support.recipe_task import difference, disease_auc, learners_of, sites_in, study_in
from fedward_client.recipes.fusion.report import NAMES, ways_to_answer
from fedward_client.training.centralised import fit
from fedward_core.study.config import Study
from fedward_core.study.splits import Split

MEASURES = ("AUC", "Accuracy", "Sensitivity", "Specificity", "Kappa")


def one_seed(study: Study, task: Path, cache: Path) -> dict[str, list[float]]:
    """The `MEASURES` of each way to answer."""
    sites = {name: data.split_data() for name, data in sites_in(task, study, cache).items()}
    with learners_of(study, sites) as by_name:
        learners = list(by_name.values())
        fit(learners, study, learners[0].model)
        logits = defaultdict(list)
        for each in learners:
            features = each.features(Split.TEST)
            ways = ways_to_answer(each.loaded_network(), features)
            for name, values in ways.items():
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
    return measures


def table(runs: list[Mapping[str, list[float]]]) -> str:
    lines = [f"| | {' | '.join(MEASURES)} |", "|---" * (1 + len(MEASURES)) + "|"]
    by_way = {name: np.array([run[name] for run in runs]).T for name in runs[0]}
    for name, rows in by_way.items():
        lines.append(f"| {NAMES[name]} | {' | '.join(f'{row.mean():.3f}' for row in rows)} |")
    ways = list(by_way)
    for name, other in [*((name, "base") for name in ways[1:]), (ways[-1], "average")]:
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
    print(table(runs))
