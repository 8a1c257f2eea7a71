"""Thirty sites complete a study, and the coordinator's memory stays flat over 200 rounds.

    python -m benchmarks robustness/scale [--sites N] [--rounds N]

The coordinator is `fedward serve`. Each site is a process, with a linear model padded to 100,000
weights, so that keeping one vector a round would show as 80 MB. It reads /proc, so needs Linux.
"""

import argparse
import statistics
import time

from benchmarks.support.deployment import COORDINATOR, deployment
from tests.support.in_process import LAYOUT, STUDY

WEIGHTS = 100_000
ALLOWED_GROWTH_MB = 10


def run(sites: int, rounds: int) -> dict[int, float]:
    """The coordinator's memory in MB, by rounds done."""
    tensor = LAYOUT.tensors[0].model_copy(update={"shape": (WEIGHTS,)})
    study = STUDY.model_copy(update={"rounds": rounds, "patience": 0})
    memory = {}
    with deployment(sites) as ours:
        ours.serve()
        ours.start_idle_sites()
        request = ours.launch(study, LAYOUT.model_copy(update={"tensors": (tensor,)}))
        began = time.monotonic()
        while not (view := ours.view(request)).phase.has_ended:
            memory[view.rounds_done] = ours.running.resident_mb(COORDINATOR)
            time.sleep(0.25)
        took = time.monotonic() - began
        ours.require_sound_end(request)
    if view.rounds_done != rounds:
        raise RuntimeError(view.summary)
    print(
        f"{sites} sites, {rounds} rounds: complete in {took:.0f} s; every audit check passed; "
        f"coordinator at most {max(memory.values()):.0f} MB",
        flush=True,
    )
    return memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()
    run(options.sites, 3)
    memory, tenth = run(3, options.rounds), options.rounds / 10
    early = statistics.median(mb for done, mb in memory.items() if tenth <= done < 2 * tenth)
    late = statistics.median(mb for done, mb in memory.items() if 9 * tenth <= done < 10 * tenth)
    print(f"Memory: {early:.1f} MB in the second tenth of the rounds, {late:.1f} MB in the last.")
    raise SystemExit(late - early > ALLOWED_GROWTH_MB)
