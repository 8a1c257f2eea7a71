"""One process for each simulated site, on loopback, with a share of the cores."""

import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from fedward.simulation.cores import CoreShare
from fedward.simulation.output import Output
from fedward_client.home import SiteHome
from fedward_core.errors import FedwardError
from fedward_core.records import Record

LOOPBACK = "127.0.0.1"
SITE_MODULE = "fedward.simulation.site_process"

_YIELDING = {"GOMP_SPINCOUNT": "2000", "OPENBLAS_NUM_THREADS": "1"}
"""An idle thread must soon yield its core to another site. OpenBLAS's cannot be told to."""


class Launch(Record):
    """Where the coordinator listens, and the sites that are to connect to it."""

    address: str
    shares: dict[str, CoreShare]


class SiteProcesses:
    """The processes of a simulation's sites. Closing it ends them.

    Their common parent starts at once, and loads PyTorch while the simulation is prepared.
    """

    def __init__(self, output: Output) -> None:
        self._output = output
        self._parent = subprocess.Popen(
            # -P keeps files in the working directory from shadowing installed modules.
            [sys.executable, "-P", "-m", SITE_MODULE, output.path.resolve()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _YIELDING,
            bufsize=0,
            # Ctrl-C then reaches this process alone, which ends the sites in good order.
            process_group=0,
        )

    def start(self, port: int, shares: Mapping[str, CoreShare]) -> None:
        launch = Launch(address=f"{LOOPBACK}:{port}", shares=dict(shares))
        assert self._parent.stdin
        with suppress(BrokenPipeError):  # `require_running` reports it.
            self._parent.stdin.write(f"{launch.model_dump_json()}\n".encode())

    def require_running(self) -> None:
        if self._parent.poll() is None:
            return
        match self._parent.communicate()[0].decode().split():
            case [*_, name, status] if self._parent.returncode == 0:
                raise FedwardError(
                    f"The process of the site {name} ended with status {status}.",
                    f"Read {log_of(self._output.site(name))}, then run the same command to resume.",
                )
        raise FedwardError(
            f"The sites' processes ended with status {self._parent.returncode}.",
            "Check that the machine has memory to spare, then run the same command to resume.",
        )

    def close(self) -> None:
        with self._parent:
            self._parent.terminate()


def log_of(home: SiteHome) -> Path:
    return home.path / "site.log"
