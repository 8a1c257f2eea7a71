"""The change test's speed on one thread, against alibi-detect's MMD, and on a very large batch.

    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python -m benchmarks speed/drift

Times are processor seconds on Gaussian embeddings, since neither test's cost depends on the values.
"""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from alibi_detect.cd import MMDDrift

from fedward_strategies.drift.budget import LOOKS_PER_YEAR, permutations_for
from fedward_strategies.drift.change import PERMUTATIONS, change_between
from fedward_strategies.drift.sample import Sample
from fedward_strategies.drift.whitening import Whitening

WIDTH = 512
PATIENTS, VERY_MANY = 1000, 20_000
REPEATS = 3


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return float(np.median(times))


def main() -> None:
    random = np.random.default_rng(0)
    reference, new, many, matrix = (
        random.standard_normal((rows, WIDTH), np.float32)
        for rows in (PATIENTS, PATIENTS, VERY_MANY, WIDTH)
    )
    whitening = Whitening(reference.mean(axis=0), matrix)

    def ours(batch: np.ndarray, permutations: int) -> None:
        old, now = (
            Sample(whitening(each), random.dirichlet([1, 1, 1], len(each)), each[:, :2])
            for each in (reference, batch)
        )
        change_between(old, now, random, permutations)

    theirs = seconds(lambda: MMDDrift(reference, backend="pytorch", device="cpu").predict(new))
    print(f"{PATIENTS} against {PATIENTS} patients, {WIDTH} dimensions")
    print(f"alibi-detect's MMD, its default 100 permutations: {theirs:.2f} s")
    as_shipped = permutations_for(LOOKS_PER_YEAR)
    for permutations in (PERMUTATIONS, as_shipped):
        taken = seconds(partial(ours, new, permutations))
        ratio = theirs / taken
        print(f"fedward, {permutations} permutations: {taken:.2f} s, {ratio:.1f} times as fast")
    tracemalloc.start()
    taken = seconds(partial(ours, many, as_shipped))
    peak = tracemalloc.get_traced_memory()[1]
    print(f"fedward, {VERY_MANY} new patients: {taken:.1f} s, {peak / 1e6:.0f} MB at the peak")
