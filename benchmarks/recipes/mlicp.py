"""The sets of `mlicp` on a multi-label task, with and without cross-fitting.

    python -m benchmarks recipes/mlicp STUDY --cache FOLDER

Whole studies, with noise. Figures are percentages of all test images' sets, under each site's own
model and thresholds. Intervals resample patients and seeds.
"""

from collections import defaultdict

import numpy as np

from benchmarks.accuracy.cached_task import CachedTask, task_arguments
from benchmarks.recipes.paired import counts_of, interval, patients_of
from fedward_client.evaluation.finishing import calibrated_and_tested
from fedward_core.study.splits import Split
from fedward_strategies.recipes.mlicp.options import CONFIDENCES
from fedward_strategies.statistics.conformal import prediction_sets
from fedward_strategies.statistics.task import MULTI_LABEL

VARIANTS = {"Label-sensitive": "per-class", "Plain": "overall"}
FOLDS = {"without": 1, "with": 5}
FIGURES = ("Accuracy", "Accuracy where present", "Favourite", "Certain")


def tallies(run, confidence: float):
    """Whose each test image is, and for each figure its sets that count, and out of how many."""
    manifest, patients, rows = run.manifest, [], []
    for name, learner in run.learners.items():
        calibration, _ = calibrated_and_tested(manifest, run.data[name], learner)
        logits = learner.own_logits(Split.TEST, manifest.calibration.temperature)
        sets = prediction_sets(logits, calibration.thresholds(manifest, confidence), MULTI_LABEL)
        truth, absent, present = learner.true_cases(Split.TEST).truth, sets[:, 0::2], sets[:, 1::2]
        right, certain = np.where(truth, present, absent), absent != present
        every = np.ones_like(truth)
        pairs = [(right, every), (right & truth, truth), (right & certain, every), (certain, every)]
        patients.append(patients_of(name, learner))
        rows.append(np.sum(pairs, axis=3))
    return np.concatenate(patients), np.concatenate(rows, axis=2)


def main() -> None:
    given, found = task_arguments(__doc__).parse_args(), defaultdict(list)
    for variant, guarantee in VARIANTS.items():
        for arm, folds in FOLDS.items():
            changes = {"recipe": "mlicp", "guarantee": guarantee, "folds": folds}
            task = CachedTask(given.study, given.cache, given.set | changes)
            for run in map(task.run, given.seeds):
                for confidence in CONFIDENCES:
                    found[variant, confidence, arm].append(tallies(run, confidence))
    counts = counts_of(sorted({p for runs in found.values() for whose, _ in runs for p in whose}))

    def percentages(runs):
        """(figures, seeds, resamples)"""
        sums = np.stack([rows @ [counts[p] for p in whose] for whose, rows in runs], axis=2)
        return 100 * sums[:, 0] / sums[:, 1]

    print(f"| Variant | Confidence | Cross-fitting | {' | '.join(FIGURES)} | More certain |")
    print("|---" * 8 + "|")
    for (variant, confidence, arm), runs in sorted(found.items()):
        own, base = percentages(runs), percentages(found[variant, confidence, "without"])
        cells = " | ".join(interval(each, ".1f") for each in own)
        gain = interval(own[-1] - base[-1], "+.1f") if arm == "with" else ""
        print(f"| {variant} | {confidence:.0%} | {arm} | {cells} | {gain} |")
