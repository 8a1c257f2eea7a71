"""Thirty sites complete a study, and the coordinator's memory stays flat over 200 rounds.

    python -m benchmarks.scale_run [--sites N] [--rounds N]

The coordinator is `fedward serve`. Each site is a process, with a linear model padded to 100,000
weights, so that keeping one vector a round would show as 80 MB. It reads /proc, so needs Linux.
"""

import argparse
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.parties import Parties, site_main
from fedward_strategies.audit.results import Check, Status
from tests.command import COMMAND
from tests.in_process import LAYOUT, STUDY
from tests.served import Homes, points, wait_for

WEIGHTS = 100_000
ALLOWED_GROWTH_MB = 10


def resident_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) * 1024 / 1e6


def run(sites: int, rounds: int) -> dict[int, float]:
    """The coordinator's memory in MB, by rounds done."""
    names = [f"site-{number:02}" for number in range(sites)]
    tensor = LAYOUT.tensors[0].model_copy(update={"shape": (WEIGHTS,)})
    study = STUDY.model_copy(update={"rounds": rounds, "patience": 0})
    memory = {}
    with tempfile.TemporaryDirectory() as folder, Parties() as parties:
        homes = Homes(Path(folder), names)
        command = [*COMMAND, "serve", "--home", homes.home.path, "--status-port", "0"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                for name in names:
                    parties.start(name, site_main, homes.site(name), homes.address, points)
                wait_for(lambda: all(homes.presence(name) == "connected" for name in names))
                order = homes.launch(study, LAYOUT.model_copy(update={"tensors": (tensor,)}))
                began = time.monotonic()
                while not (view := homes.view(order)).phase.has_ended:
                    memory[view.rounds_done] = resident_mb(server.pid)
                    time.sleep(0.25)
                took = time.monotonic() - began
            finally:
                server.terminate()
        if view.phase != "complete" or view.rounds_done != rounds:
            raise RuntimeError(view.summary)
        passed = len(homes.audited(names[:3]).checks(Status.PASSED))
        print(
            f"{sites} sites, {rounds} rounds: complete in {took:.0f} s; {passed} of 7 audit checks "
            f"passed; coordinator at most {max(memory.values()):.0f} MB",
            flush=True,
        )
        if passed < len(Check):
            raise RuntimeError("The audit could not make every check.")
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


if __name__ == "__main__":
    main()
