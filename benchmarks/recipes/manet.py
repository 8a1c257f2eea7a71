"""`manet` with few labels, against the same labels alone.

    python -m benchmarks recipes/manet TASK

Training patients lose their labels whole. Every arm takes the same steps on the same labels.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn import metrics as sk

from benchmarks.support.recipe_task import difference, disease_auc, sites_in, study_in, trained
from fedward_client.data.study_data import StudyData
from fedward_core.study.config import Study
from fedward_core.study.splits import Split, part_of

ARMS = {
    "Labels alone": {"unlabelled_weight": 0},
    "With the unlabelled": {},
    "Labels alone, no attention": {"unlabelled_weight": 0, "attention": False},
}
FIGURES = ("AUC", "Accuracy", "Precision", "Sensitivity", "Specificity", "Kappa", "F1")


def thinned(data: StudyData, study: Study, percent: int) -> StudyData:
    """A larger share holds every smaller one."""
    examples, training = list(data.dataset.examples), data.indices[Split.TRAIN]
    patients = sorted(
        {examples[n].patient for n in training}, key=lambda p: part_of(f"{study.seed} {p}", 2**50)
    )
    kept = set(patients[: round(len(patients) * percent / 100)])
    for n in training:
        if examples[n].patient not in kept:
            examples[n] = replace(examples[n], labels=None)
    return StudyData(replace(data.dataset, examples=examples), study)


def figures(study: Study, sites: dict[str, StudyData], percent: int) -> list[float]:
    """For the last class: the mean of the sites' AUCs, and the rest over all their test images."""
    split_data = {name: thinned(each, study, percent).split_data() for name, each in sites.items()}
    with trained(study, split_data) as learners:
        every = list(learners.values())
        auc = np.nanmean([disease_auc(each) for each in every])
        logits = np.concatenate([each.outputs(Split.TEST).logits for each in every])
        truth = np.concatenate([each.cases(Split.TEST).truth[:, -1] for each in every])
    said = logits.argmax(axis=1) == logits.shape[1] - 1
    return [
        float(auc),
        sk.accuracy_score(truth, said),
        sk.precision_score(truth, said, zero_division=0),
        sk.recall_score(truth, said),
        sk.recall_score(~truth, ~said),
        sk.cohen_kappa_score(truth, said),
        sk.f1_score(truth, said),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--percents", type=int, nargs="+", default=[5, 15, 25, 30])
    parser.add_argument("--arms", type=int, default=len(ARMS), help="the first so many")
    parser.add_argument("--study", type=json.loads, default={}, help="further keys, as JSON")
    arguments = parser.parse_args()
    results = defaultdict(list)
    for seed in arguments.seeds:
        for arm, options in list(ARMS.items())[: arguments.arms]:
            settings = arguments.study | {"recipe": "manet", "seed": seed}
            settings["recipe_options"] = settings.get("recipe_options", {}) | options
            study = study_in(arguments.task, **settings)
            sites = sites_in(arguments.task, study, arguments.cache)
            for percent in arguments.percents:
                results[percent, arm].append(row := figures(study, sites, percent))
                print(f"<!-- seed {seed}, {percent}%, {arm}: {np.round(row, 4)} -->", flush=True)
    print(f"| Labels | Arm | {' | '.join(FIGURES)} | AUC minus labels alone |\n{'|---' * 10}|")
    for (percent, arm), rows in sorted(results.items()):
        base = results[percent, next(iter(ARMS))]
        gain = "" if rows is base else difference([r[0] for r in rows], [r[0] for r in base])
        means = " | ".join(f"{mean:.3f}" for mean in np.mean(rows, axis=0))
        print(f"| {percent}% | {arm} | {means} | {gain} |")
