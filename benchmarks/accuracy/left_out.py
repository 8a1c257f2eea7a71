"""The shared model at a hospital that took no part: its AUC, and how much it finds unfamiliar."""

import numpy as np

from benchmarks.accuracy.cached_task import CachedTask, task_arguments
from fedward_core.study.splits import Split
from fedward_strategies.statistics.baselines import unfamiliar_among
from fedward_strategies.statistics.metrics import patient_auc
from fedward_strategies.statistics.task import task_of


def main() -> None:
    given = task_arguments(__doc__).parse_args()
    # Two sites are fewer than a study has, and one small site's sum is too noisy to judge by.
    task = CachedTask(given.study, given.cache, given.set | {"check_labels": False})
    for site in task.datasets:
        others = {name: each for name, each in task.datasets.items() if name != site}
        found = []
        for seed in given.seeds:
            state = task.run(seed, datasets=others).state
            learner = task.learner(seed, task.datasets[site])
            learner.use(state.model)
            outputs, labels = learner.outputs(Split.TRAIN), learner.true_cases(Split.TRAIN)
            odds = task_of(learner.study).log_odds(outputs.logits)[:, -1]
            auc = patient_auc(odds, labels.truth[:, -1], labels.patients).value
            found.append((auc, unfamiliar_among(outputs, state.calibration).mean()))
        auc, unfamiliar = np.mean(found, axis=0)
        print(f"{site:10} AUC {auc:.3f}, unfamiliar {unfamiliar:.1%}", flush=True)
