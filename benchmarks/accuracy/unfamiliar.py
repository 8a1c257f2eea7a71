"""The share of each folder's images that a release finds unfamiliar, and so gives no diagnosis."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.accuracy.cached_task import CachedTask
from fedward_client.training.features import features_of
from fedward_core.progress import silent
from fedward_core.study.splits import Split
from fedward_strategies.statistics.baselines import distances
from fedward_strategies.statistics.metrics import patient_auc
from fedward_strategies.statistics.task import task_of
from tests.client.data.loading import load_inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path, help="a study file, beside a folder for each site")
    parser.add_argument("others", type=Path, nargs="*", help="tasks of other modalities")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--images", type=int, default=60, help="from each other task")
    parser.add_argument("--leave-out", action="store_true", help="also train without each site")
    given = parser.parse_args()
    task = CachedTask(given.study, given.cache, {})
    run = task.run(0)

    def report(name, embeddings, calibration):
        found, limit = (
            distances(embeddings, calibration.scaling),
            calibration.baselines.distance.p99,
        )
        print(
            f"{name:24} {np.mean(found > limit):6.1%} of {len(found):4};"
            f" median distance {np.median(found):.2f}, limit {limit:.2f}",
            flush=True,
        )

    own = [learner.outputs(Split.TEST).embeddings for learner in run.learners.values()]
    report("members' test images", np.concatenate(own), run.state.calibration)
    for other in given.others:
        files = sorted(f for kind in ("images", "videos") for f in other.glob(f"*/{kind}/*"))
        with TemporaryDirectory() as cache:
            drawn = files[:: max(len(files) // given.images, 1)][: given.images]
            dataset = load_inputs(drawn, task.study(0).preprocessing, Path(cache))
            features = features_of(task.network, dataset.pixels, len(dataset.examples), silent)
        report(other.name, task.network.outputs(features, 1).embeddings, run.state.calibration)
    for site in task.datasets if given.leave_out else ():
        without = task.run(0, datasets={n: d for n, d in task.datasets.items() if n != site})
        learner = run.learners[site]
        learner.use(without.state.model)
        outputs, labels = learner.outputs(Split.TRAIN), learner.cases(Split.TRAIN)
        report(f"{site}, left out", outputs.embeddings, without.state.calibration)
        odds = task_of(learner.study).log_odds(outputs.logits)[:, -1]
        print(f"{'':24} AUC {patient_auc(odds, labels.truth[:, -1], labels.patients).value:.3f}")


if __name__ == "__main__":
    main()
