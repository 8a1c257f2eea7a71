"""The clinical figures at each site over many splits, and what noise and training alone cost."""

import numpy as np

from benchmarks.accuracy.cached_task import CachedTask, Run, task_arguments
from fedward_client.evaluation.gain import gain_of
from fedward_client.training.centralised import alone_logits
from fedward_core.study.splits import Split

FIGURES = ("auc", "sensitivity", "cleared", "undecided")
COLUMNS = (*FIGURES, "coverage", "unfamiliar", "membership", "shared", "alone")


def figures_of(run: Run) -> list[list[float]]:
    """A row a site. Without a clinical question, the AUC is the mean over classes."""
    study, rows = run.manifest.charter.study, []
    for (_, results), learner in zip(run.results().items(), run.learners.values(), strict=True):
        sets, own = results.at(study.confidence), learner.own_logits(Split.TEST, 1)
        shared, personalisation = learner.outputs(Split.TEST).logits, learner.personalisation()
        alone = alone_logits(learner, run.state.model)
        gain = gain_of(study, learner.true_cases(Split.TEST), personalisation, alone, shared, own)
        gains = [gain.decision] if gain.decision else gain.classes
        aucs = np.array([(each.personalised, each.shared, each.alone) for each in gains], float)
        personalised, *others = np.nanmean(aucs, axis=0)
        asked = [getattr(results.decision, name, None) for name in FIGURES[1:]]
        found = [each.value if each else np.nan for each in (*asked, sets.coverage)]
        rows.append([personalised, *found, sets.unfamiliar, results.membership.value, *others])
    return rows


def main() -> None:
    parser = task_arguments(__doc__)
    parser.add_argument("--without-noise", action="store_true", help="also run with exact sums")
    given = parser.parse_args()
    task = CachedTask(given.study, given.cache, given.set)
    for noisy in (True, False)[: 1 + given.without_noise]:
        found, unfit = [], 0
        for seed in given.seeds:
            run = task.run(seed, noisy=noisy)
            unfit += bool(
                run.state.unfit_reasons or any(e.unfit_reasons for e in run.results().values())
            )
            found.append(figures_of(run))
        sites = np.nanmean(found, axis=0)
        print(f"noise: {noisy}; unfit anywhere in {unfit} of {len(found)} runs")
        print(" " * 10, *(f"{name:>11}" for name in COLUMNS))
        for name, row in (*zip(task.datasets, sites, strict=True), ("mean", sites.mean(axis=0))):
            print(f"{name:10}", *(f"{value:11.3f}" for value in row), flush=True)


if __name__ == "__main__":
    main()
