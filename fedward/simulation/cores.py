"""Shares one machine's cores among simulated sites, so that they finish each step together."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

NICE_STEP = 1.25
"""Linux gives a process this much less of a contested core for each step of niceness."""
MAX_NICENESS = 6
"""More would let other programs on the machine starve a small site."""
DOMINANT = 1.3
"""A site with this many times an even load would leave a core idle, even if it never waited."""


@dataclass(frozen=True)
class CoreShare:
    """One site process's number of threads, and how far it gives way to the larger sites."""

    threads: int
    niceness: int


def share_cores(sizes: Mapping[str, int], cores: int, only_infers: bool) -> dict[str, CoreShare]:
    """By each site's number of examples.

    Threads never change during a run: rounding depends on their number, and a resumed run must
    give the same model. A site gets a thread beyond the free cores only if the study `only_infers`.
    A convolution's backward pass spins while it waits for a thread that has no core, which took
    five times the processor time.
    """
    threads = dict.fromkeys(sorted(sizes), 1)

    def load(name: str) -> float:
        return max(sizes[name], 1) / threads[name]

    for _ in range(cores - len(sizes)):
        threads[max(threads, key=load)] += 1
    busiest = max(threads, key=load)
    if only_infers and load(busiest) > DOMINANT * sum(sizes.values()) / cores:
        threads[busiest] += 1
    if sum(threads.values()) <= cores:
        return {name: CoreShare(count, 0) for name, count in threads.items()}
    most = max(map(load, threads))
    return {
        name: CoreShare(count, min(round(math.log(most / load(name), NICE_STEP)), MAX_NICENESS))
        for name, count in threads.items()
    }
