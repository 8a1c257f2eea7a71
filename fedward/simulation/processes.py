"""One process for each simulated site, on loopback, with a share of the cores."""

import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from fedward.simulation.cores import CoreShare
from fedward.simulation.output import Output
from fedward_client.home import SiteHome
from fedward_core.errors import FedwardError
from fedward_core.process import usable_cores

LOOPBACK = "127.0.0.1"
SITE_MODULE = "fedward.simulation.site_process"

SPIN_COUNT = 2000
"""How long an OpenMP thread spins for more work before it yields its core to another site."""


class SiteProcesses:
    """The processes of a simulation's sites. Closing it ends them."""

    def __init__(self, output: Output, shares: Mapping[str, CoreShare]) -> None:
        self._output = output
        self._shares = shares
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._cleanup = ExitStack()

    def start(self, port: int) -> None:
        for name, share in self._shares.items():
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
                    env=os.environ | self._limits(share.threads),
                    # Ctrl-C then reaches this process alone, which ends the sites in good order.
                    process_group=0,
                )
            self._processes[name] = self._cleanup.enter_context(process)
            # A site's state is durable at every instant, so there is nothing to wait for.
            self._cleanup.callback(process.kill)
            niceness = os.getpriority(os.PRIO_PROCESS, 0) + share.niceness
            with suppress(OSError):  # A sandbox may forbid it, which costs only time.
                os.setpriority(os.PRIO_PROCESS, process.pid, niceness)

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
        names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
        limits = dict.fromkeys(names, str(threads))
        if sum(share.threads for share in self._shares.values()) > usable_cores():
            # Idle threads must then yield their core, which OpenBLAS's cannot be told to do.
            limits |= {"OPENBLAS_NUM_THREADS": "1", "GOMP_SPINCOUNT": str(SPIN_COUNT)}
        return limits


def log_of(home: SiteHome) -> Path:
    return home.path / "site.log"
