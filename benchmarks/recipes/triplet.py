"""Does pre-training on clips help when few of them have labels?

    python -m benchmarks recipes/triplet STUDY --cache FOLDER [--patients 1 2 4]

Studies run with noise, up to the trained head. A site keeps the labels of a few training patients
of each class, and the others' clips are unlabelled. The AUC is the shared model's, for the last
class, over all the sites' test patients together.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.accuracy.cached_task import CachedTask, task_arguments
from benchmarks.recipes.paired import Scores, auc_table, patients_of
from fedward_client.data.study_data import serving_splits
from fedward_core.files import sha256
from fedward_core.study.splits import Split

ARMS = {
    "none": {"pretrain_rounds": 0},
    "hard-triplet": {},
    "infonce": {"loss": "infonce"},
    "narrow-margin": {"margin": 0.1},
}
_FEATURES = {}


def remembering(network):
    """A site keeps no strided frame's features, and here every run would need the same ones."""
    features = network.features

    def remembered(frames, counts):
        if not network.study.is_frozen or (network.finder and network.finder.is_trained):
            return features(frames, counts)
        if (key := (sha256(frames.cpu().numpy().tobytes()), *counts)) not in _FEATURES:
            _FEATURES[key] = features(frames, counts)
        return _FEATURES[key]

    return remembered


def with_few_labels(dataset, study, patients: int):
    splits, by_class = serving_splits(dataset.examples, study), defaultdict(set)
    for example in dataset.examples:
        if splits[example.patient] == Split.TRAIN:
            by_class[example.labels].add(example.patient)
    random = np.random.default_rng(study.seed)
    kept = {p for each in by_class.values() for p in random.permutation(sorted(each))[:patients]}
    kept |= {patient for patient, split in splits.items() if split != Split.TRAIN}
    examples = [e if e.patient in kept else replace(e, labels=None) for e in dataset.examples]
    return replace(dataset, examples=examples)


def scores(run) -> Scores:
    return Scores.joined(
        [
            Scores(
                patients_of(name, each),
                each.true_cases(Split.TEST).truth[:, -1],
                each.network.task.log_odds(each.outputs(Split.TEST).logits)[:, -1],
            )
            for name, each in run.learners.items()
        ]
    )


def main() -> None:
    parser = task_arguments(__doc__)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument(
        "--patients", type=int, nargs="+", default=[3, 1000], help="labelled, by class and site"
    )
    given, found = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    for arm in given.arms:
        changes = {"recipe": "triplet", "recipe_options": ARMS[arm], "check_labels": False}
        task = CachedTask(given.study, given.cache, given.set | changes)
        task.network.features = remembering(task.network)
        for seed in given.seeds:
            # Only training patients' clips are read frame by frame, and the seed says who they are.
            study = task.study(seed)
            whole = task.read(study)
            for patients in given.patients:
                datasets = {n: with_few_labels(d, study, patients) for n, d in whole.items()}
                found[patients][arm].append(
                    [scores(task.run(seed, datasets=datasets, until="train"))]
                )
    for patients, arms in found.items():
        print(auc_table(f"Labels for at most {patients} patients a class and site", arms))
