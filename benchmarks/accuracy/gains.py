"""What the default settings gain, as paired differences over seeds.

    python -m benchmarks accuracy/gains DATA/breast --cache FOLDER
    python -m benchmarks accuracy/gains DATA/breast --cache FOLDER --strategies --seeds 0 1 2
    python -m benchmarks accuracy/gains DATA/breast --cache FOLDER --epsilons 1 3 8

Against the frozen-backbone references, each site alone, and pooled training. Every finished run
is kept in the cache, so an interrupted benchmark goes on where it stopped.
"""

import argparse
import json
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from scipy import stats

from benchmarks.accuracy.references import References
from benchmarks.support.cached_task import Cached, Task, by_itself, federate
from fedward_core.study.config import STRATEGIES, Study
from fedward_core.study.splits import Split, split_of

Aucs = dict[str, list[float]]
"""Each model's AUC at each site."""


class Runs:
    def __init__(self, folder: Path, cache: Path, **settings: object) -> None:
        self._folder, self._cache = folder, cache
        self.task = Task(folder, cache, **settings)

    @cached_property
    def _cached(self) -> Cached:
        return Cached(self.task)

    @cached_property
    def _references(self) -> References:
        return References(self._folder, self._cache)

    def over(self, seeds: list[int], run: Callable[[Study], Aucs], **changes: object) -> dict:
        """Each model's AUCs, as (seeds, sites)."""
        results = []
        for seed in seeds:
            study = self.task.study.model_copy(update={"seed": seed, **changes})
            path = self._cache / self._folder.name / f"{run.__name__}-{study.digest()[:16]}.json"
            if not path.exists():
                path.write_text(json.dumps(run(study)))
            results.append(json.loads(path.read_text()))
        return {name: np.array([each[name] for each in results]) for name in results[0]}

    def federated(self, study: Study) -> Aucs:
        run = federate(self._cached, study, partial(split_of, seed=study.seed))
        tests = self._tests(study)
        return {
            kind: [self.task.auc(logits[name], rows) for name, rows in tests.items()]
            for kind, logits in (("shared", run.shared), ("personalised", run.personalised))
        }

    def alone(self, study: Study) -> Aucs:
        by_site = [self._rows(study, name) for name in self.task.names()]
        aucs = [self.task.auc(by_itself(self._cached, study, r), r[Split.TEST]) for r in by_site]
        return {"alone": aucs}

    def pooled(self, study: Study) -> Aucs:
        rows = self._rows(study)
        logits, sites = by_itself(self._cached, study, rows), self.task.sites[rows[Split.TEST]]
        tests = self._tests(study).items()
        return {"pooled": [self.task.auc(logits[sites == name], rows) for name, rows in tests]}

    def references(self, study: Study) -> Aucs:
        return self._references.aucs(partial(split_of, seed=study.seed))

    def _rows(self, study: Study, site: str | None = None) -> dict:
        return self.task.rows(partial(split_of, seed=study.seed), site)

    def _tests(self, study: Study) -> dict[str, np.ndarray]:
        return {name: self._rows(study, name)[Split.TEST] for name in self.task.names()}


def paired(first: np.ndarray, second: np.ndarray) -> str:
    """Of (seeds, sites) or (seeds,): the mean difference, with a 95% t interval over seeds."""
    by_site = (first - second).reshape(len(first), -1)
    differences = np.nanmean(by_site[~np.isnan(by_site).all(axis=1)], axis=1)
    half = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    mean = differences.mean()
    return f"{mean:+.3f} ({mean - half:+.3f} to {mean + half:+.3f})"


def level(aucs: np.ndarray) -> float:
    return float(np.nanmean(aucs, axis=1).mean())


def compare_baselines(runs: Runs, seeds: list[int]) -> None:
    references = runs.over(seeds, runs.references)
    others = runs.over(seeds, runs.federated)
    ours = others.pop("personalised")
    print(f"Default: {level(ours):.3f}; by seed {np.nanmean(ours, axis=1).round(3)}", flush=True)
    others |= runs.over(seeds, runs.alone) | runs.over(seeds, runs.pooled)
    for name, aucs in (others | references).items():
        print(f"{name}: {level(aucs):.3f}; default less this {paired(ours, aucs)}")
    print("Best reference:", max(references, key=lambda name: level(references[name])))
    for column, site in enumerate(runs.task.names()):
        print(f"{site}, less alone: {paired(ours[:, column], others['alone'][:, column])}")


def compare_strategies(runs: Runs, seeds: list[int]) -> None:
    default = runs.over(seeds, runs.federated)["personalised"]
    for strategy in STRATEGIES:
        aucs = runs.over(seeds, runs.federated, strategy=strategy)
        shared, own = aucs["shared"], aucs["personalised"]
        print(
            f"{strategy}: shared {level(shared):.3f}, personalised {level(own):.3f}, "
            f"less the default {paired(own, default)}",
            flush=True,
        )


def compare_epsilons(runs: Runs, seeds: list[int], epsilons: list[float]) -> None:
    """The noise is not seeded, so these differ from run to run."""
    plain = runs.over(seeds, runs.pooled)["pooled"]
    print(f"The same head, pooled and without noise: {level(plain):.3f}")
    for epsilon in epsilons:
        aucs = runs.over(seeds, runs.federated, epsilon=epsilon)
        print(
            f"epsilon {epsilon:g}: shared {level(aucs['shared']):.3f}, "
            f"personalised {level(aucs['personalised']):.3f}, "
            f"shared less no noise {paired(aucs['shared'], plain)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(10)))
    parser.add_argument("--strategies", action="store_true")
    parser.add_argument("--epsilons", type=float, nargs="+")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    if options.epsilons:
        private = Runs(options.task, options.cache, epsilon=options.epsilons[0])
        compare_epsilons(private, options.seeds, options.epsilons)
        return
    runs = Runs(options.task, options.cache)
    (compare_strategies if options.strategies else compare_baselines)(runs, options.seeds)
