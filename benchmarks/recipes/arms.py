"""Whole studies that differ in one idea, with the product's noise, on the same test patients."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.accuracy.cached_task import CachedTask, task_arguments
from benchmarks.recipes.paired import Scores, auc_table, patients_of
from fedward_client.data.splitting import splits_of
from fedward_core.study.splits import Split, part_of
from fedward_strategies.statistics.decision import ScoredUnits

PLAIN = {"recipe_options": {"attention": False}}
"""The standard recipe, without what it has taken from `manet`."""


def thinned(dataset, study, percent: int):
    """Training patients lose their labels whole. A larger share holds every smaller one."""
    splits = splits_of(dataset.examples, study)
    kept = {
        patient
        for patient, split in splits.items()
        if split is Split.TEST or part_of(f"{study.seed} {patient}", 100) < percent
    }
    examples = [e if e.patient in kept else replace(e, labels=None) for e in dataset.examples]
    return replace(dataset, examples=examples)


def scores_of(site: str, learner, logits, split: Split = Split.TEST) -> Scores:
    units = ScoredUnits.of(logits, learner.true_cases(split), learner.study)
    first = np.unique(units.of_example, return_index=True)[1]
    return Scores(patients_of(site, learner, split)[first], units.positive, units.log_odds)


def scores_by_model(task: CachedTask, seed: int, percent: int, noisy: bool) -> dict[str, list]:
    """Each site's. A cross-fitted AUC above the test's would show calibration to be flattered."""
    study, found = task.study(seed), defaultdict(list)
    datasets = {name: thinned(each, study, percent) for name, each in task.datasets.items()}
    run = task.run(seed, noisy=noisy, datasets=datasets, until="train")
    for site, each in run.learners.items():
        found["shared"].append(scores_of(site, each, each.outputs(Split.TEST).logits))
        found["own"].append(scores_of(site, each, each.own_logits(Split.TEST, 1)))
        left_out = each.outputs(Split.CALIBRATION).logits
        found["cross-fitted"].append(scores_of(site, each, left_out, Split.CALIBRATION))
    return found


def compare_arms(description: str, arms: dict[str, dict]) -> None:
    """`arms` has each one's study keys. Differences are from the first."""
    parser = task_arguments(description)
    parser.add_argument("--percents", type=int, nargs="+", default=[100], help="of labels kept")
    parser.add_argument("--arms", nargs="+", choices=arms, default=list(arms))
    parser.add_argument("--without-noise", action="store_true")
    given, tables = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    for arm in given.arms:
        task = CachedTask(given.study, given.cache, given.set | arms[arm])
        for percent in given.percents:
            for seed in given.seeds:
                found = scores_by_model(task, seed, percent, not given.without_noise)
                for model, scores in found.items():
                    tables[f"{percent}% of labels, {model}"][arm].append(scores)
    for title, by_arm in tables.items():
        print(auc_table(title, by_arm))
