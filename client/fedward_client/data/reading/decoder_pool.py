"""Runs decoders in processes of their own, so that a damaged file can end nothing but those.

They are plain subprocesses because `multiprocessing` would import the caller's main script
again, and cannot be used from a daemon process.
"""

import atexit
import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from fedward_client.data.decoded import DecodeFailure, Reading
from fedward_client.data.reading.cache import READING
from fedward_core.errors import FedwardError

MEMORY_CAP = 1536 * 2**20
TIME_CAP_SECONDS = 120
IDLE_SECONDS = 20
READY = "ready\n"
FAULT = "fault: "


@dataclass(frozen=True)
class Job:
    """One file for a decoding process, and where its pixels go."""

    path: str
    format: str
    preprocessing: str | None
    """As JSON, or None to leave the frames as they are."""
    frames: Sequence[int] | None
    """Rising, or None for the usual sample."""
    cache: str
    key: str
    outline: str | None = None
    """An `OutlineRequest` as JSON, if the file is a mask."""


class _Worker:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "fedward_client.data.imaging.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        )
        assert self.process.stdin and self.process.stdout
        self._jobs, self._answers = self.process.stdin, self.process.stdout
        if self._answers.readline() != READY:
            self.stop()
            raise FedwardError(
                "The image decoder did not start.", "Check the free memory, or reinstall fedward."
            )

    def ask(self, job: Job) -> str:
        """The answer, or nothing if the process has ended."""
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(asdict(job)), file=self._jobs, flush=True)
        return self._answers.readline()

    def stop(self) -> None:
        self.process.kill()
        self.process.communicate()


_idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()


def start_early() -> None:
    """For a command that will load PyTorch first, which leaves the other cores idle."""

    def start() -> None:
        with contextlib.suppress(FedwardError):  # `decode` tries again, and reports it.
            _idle.put(_Worker())

    threading.Thread(target=start, daemon=True).start()


def decode(job: Job) -> Reading:
    """Safe to call from several threads: each borrows a worker or starts one."""
    with contextlib.suppress(queue.Empty):
        # A worker that has waited long ends itself, so only a fresh one's death blames the file.
        if reading := _try(_idle.get_nowait(), job):
            return reading
    return _try(_Worker(), job) or DecodeFailure(
        reason="damaged: it crashed the decoder", lasting=False
    )


def _try(worker: _Worker, job: Job) -> Reading | None:
    answer = worker.ask(job)
    if not answer:
        worker.stop()
        if worker.process.returncode == -signal.SIGPROF:
            return DecodeFailure(
                reason=f"too slow to decode: over {TIME_CAP_SECONDS} s", lasting=False
            )
        return None
    _idle.put(worker)
    if answer.startswith(FAULT):
        raise FedwardError(
            f"Cannot write to the cache {job.cache}: {answer.removeprefix(FAULT).strip()}.",
            "Free some disk space there, and run again.",
        )
    return READING.validate_json(answer)


def _disown_idle() -> None:
    """A forked process that shared its parent's workers would get the parent's answers."""
    while not _idle.empty():
        _idle.get()


os.register_at_fork(after_in_child=_disown_idle)


@atexit.register
def _stop_idle() -> None:
    while not _idle.empty():
        _idle.get().stop()
