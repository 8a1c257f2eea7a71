"""Programs that a test or a benchmark starts, watches and ends."""

import ipaddress
import os
import re
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import psutil

PATIENCE = 600
TELEMETRY_OFF = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "HF_HUB_OFFLINE": "1",
}
Result = TypeVar("Result")


def peer_environment(programs: Path) -> dict[str, str]:
    """The variables for a process of stock Flower or FLARE, whose commands are in `programs`."""
    path = os.pathsep.join([str(programs), os.environ["PATH"]])
    return os.environ | TELEMETRY_OFF | {"PATH": path, "no_proxy": "127.0.0.1,localhost"}


class Processes:
    """Each logs to `folder`. When the block ends, they are killed with all that they started."""

    def __init__(self, folder: Path, environment: Mapping[str, str] | None = None) -> None:
        self._folder = folder
        self._environment = environment
        self._started: dict[str, psutil.Popen] = {}
        self._peaks: dict[str, dict[int, float]] = {}
        self._next_check = 0.0

    def start(self, name: str, command: Sequence[object], cwd: Path | None = None) -> None:
        with (self._folder / f"{name}.log").open("wb") as log:
            self._started[name] = psutil.Popen(
                list(map(str, command)),
                cwd=cwd,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_for(self, condition: Callable[[], Result], patience: float = PATIENCE) -> Result:
        """Meanwhile, none may fail or listen anywhere but on loopback."""
        deadline = time.monotonic() + patience
        while not (result := condition()):
            if time.monotonic() > deadline:
                raise self.failure("Gave up waiting.")
            if time.monotonic() > self._next_check:
                self._check()
                self._next_check = time.monotonic() + 1
            time.sleep(0.05)
        return result

    def has_ended(self, name: str) -> bool:
        return self._started[name].poll() is not None

    def peak_mb(self, name: str) -> float:
        """The most resident memory of the process, plus that of each that it started."""
        self._check()
        return sum(self._peaks[name].values())

    def resident_mb(self, name: str) -> float:
        return _memory_mb(self._started[name].pid, "VmRSS")

    def listeners(self, name: str) -> list[tuple[str, int]]:
        found = []
        for process in self._family(name):
            with suppress(psutil.Error):
                sockets = process.net_connections()
                found += [tuple(each.laddr) for each in sockets if each.status == "LISTEN"]
        return found

    def failure(self, summary: str) -> RuntimeError:
        logs = (f"{log.name}:\n{log.read_text()[-2000:]}" for log in self._folder.glob("*.log"))
        return RuntimeError("\n\n".join([summary, *logs]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for name, first in self._started.items():
            for process in self._family(name):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            first.wait()

    def _check(self) -> None:
        for name, first in self._started.items():
            if first.poll():
                raise self.failure(f"{name} ended with status {first.returncode}.")
            for host, port in self.listeners(name):
                if not ipaddress.ip_address(host).is_loopback:
                    raise self.failure(f"{name} listens beyond loopback, on {host}:{port}.")
            for process in self._family(name):
                with suppress(OSError, IndexError):
                    self._peaks.setdefault(name, {})[process.pid] = _memory_mb(process.pid, "VmHWM")

    def _family(self, name: str) -> list[psutil.Process]:
        try:
            return [self._started[name], *self._started[name].children(recursive=True)]
        except psutil.NoSuchProcess:
            return []


def _memory_mb(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) * 1024 / 1e6
