"""How often a study stops when one site's two most serious classes are exchanged, or none are."""

from collections import Counter

from benchmarks.accuracy.cached_task import CachedTask, task_arguments
from fedward_core.protocol.messages import Refusal
from fedward_core.study.splits import Split
from fedward_core.training.data import Labels
from fedward_strategies.stages.agreement import AgreementStage
from fedward_strategies.statistics.noise import Noise, Privacy
from fedward_strategies.statistics.randomised_response import randomised, suggested_logits
from fedward_strategies.statistics.task import task_of
from tests.support.sums import counted, summed


def main() -> None:
    given = task_arguments(__doc__).parse_args()
    task, runs, stopped = (
        CachedTask(given.study, given.cache, given.set | {"check_labels": False}),
        Counter(),
        Counter(),
    )
    for seed in given.seeds:
        # The features owe nothing to the labels, so one run serves every case.
        run = task.run(seed, until="locate" if task.study(0).find_lesions else "count")
        study = task.study(seed)
        stage = AgreementStage(study, task.network.layout, Privacy.of(study, len(run.learners), 3))
        sites = {
            n: (e.features(Split.TRAIN)[:, : stage.width], e.true_cases(Split.TRAIN))
            for n, e in run.learners.items()
        }
        for number, site in enumerate((None, None, None, *sites)):
            held = dict(sites)
            if site:
                features, labels = sites[site]
                order = [*range(len(study.classes) - 2), -1, -2]
                held[site] = features, Labels(labels.patients, labels.truth[:, order])
            for name, (features, labels) in held.items():
                logits = suggested_logits(features, labels, study)
                noise = Noise(f"{seed} {number} {name}".encode())
                held[name] = features, randomised(labels, logits, task_of(study), noise, "train")
            runs[site] += 1
            try:
                summed(
                    [stage],
                    counted(0),
                    lambda s, at, h=held: [s.contribution(at, *e) for e in h.values()],
                    f"{seed} {number}",
                )
            except Refusal:
                stopped[site] += 1
    for site, count in runs.items():
        print(f"swapped at {site or 'no site'}: stopped in {stopped[site]} of {count}")


if __name__ == "__main__":
    main()
