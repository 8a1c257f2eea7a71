"""One process for each simulated site, on loopback, with a share of the cores."""

import math
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from fedward.simulation.output import Output
from fedward_client.home import SiteHome
from fedward_core.errors import FedwardError
from fedward_core.process import usable_cores

LOOPBACK = "127.0.0.1"
SITE_MODULE = "fedward.simulation.site_process"

SPARE_CORE = 0.2
"""The largest site gets a further thread once its share is within this of filling its cores."""
SPIN_COUNT = 2000
"""How long an OpenMP thread spins for more work before it yields its core to another site."""


class SiteProcesses:
    """The sites of a simulation. `sizes` has each one's number of examples."""

    def __init__(self, output: Output, sizes: Mapping[str, int]) -> None:
        self._output = output
        self._threads = threads_by_site(sizes, usable_cores())
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._cleanup = ExitStack()

    def start(self, port: int) -> None:
        for name, threads in self._threads.items():
            home = self._output.site(name)
            with log_of(home).open("ab") as log:
                process = subprocess.Popen(
                    # -P keeps files in the working directory from shadowing installed modules.
                    [
                        *(sys.executable, "-P", "-m", SITE_MODULE),
                        *(f"{LOOPBACK}:{port}", home.path.resolve()),
                    ],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    env=os.environ | self._limits(threads),
                    # Ctrl-C then reaches this process alone, which ends the sites in good order.
                    start_new_session=True,
                )
            self._processes[name] = self._cleanup.enter_context(process)
            # A site's state is durable at every instant, so there is nothing to wait for.
            self._cleanup.callback(process.kill)

    def require_running(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise FedwardError(
                    f"The process of the site {name} ended with status {process.returncode}.",
                    f"Read {log_of(self._output.site(name))}, then run the same command to resume.",
                )

    def close(self) -> None:
        self._cleanup.close()

    def _limits(self, threads: int) -> dict[str, str]:
        # OpenBLAS's idle threads cannot be told to yield, so it gets no more than an even share.
        even = max(1, usable_cores() // len(self._threads))
        return {
            "OMP_NUM_THREADS": str(threads),
            "MKL_NUM_THREADS": str(threads),
            "OPENBLAS_NUM_THREADS": str(min(threads, even)),
            "GOMP_SPINCOUNT": str(SPIN_COUNT),
        }


def log_of(home: SiteHome) -> Path:
    return home.path / "site.log"


def threads_by_site(sizes: Mapping[str, int], cores: int) -> dict[str, int]:
    """Cores in proportion to the sites' examples, rounded up for the largest site.

    Every step waits for that site, which can then use a core that the others have left. The
    numbers never change during a run: rounding depends on them, and a resumed run must give the
    same model.
    """
    shares = {name: cores * size / (sum(sizes.values()) or 1) for name, size in sizes.items()}
    threads = {name: max(1, math.floor(share)) for name, share in shares.items()}
    largest = max(sorted(shares), key=shares.__getitem__)
    return threads | {largest: min(cores, math.ceil(shares[largest] + SPARE_CORE))}
