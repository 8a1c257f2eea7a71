"""What a site is doing, or why it last refused, in a file that never leaves its home."""

import logging
import time
from pathlib import Path
from typing import Literal

from fedward_core.errors import FedwardError
from fedward_core.messages import Refusal
from fedward_core.records import Record

log = logging.getLogger(__name__)

SECONDS_BETWEEN_WRITES = 0.5


class Status(Record):
    format: Literal[1] = 1
    activity: str = "Waiting"
    done: int = 0
    total: int = 0
    fault: str | None = None
    remedy: str | None = None


class StatusWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._written: Status | None = None
        self._written_at = 0.0
        self.idle()

    def progress(self, activity: str, done: int, total: int) -> None:
        if time.monotonic() - self._written_at >= SECONDS_BETWEEN_WRITES:
            self._write(Status(activity=activity, done=done, total=total))

    def idle(self) -> None:
        self._write(Status())

    def fault(self, error: Exception) -> None:
        if isinstance(error, Refusal):
            log.warning("Refused (%s): %s", error.code, error.detail)
            self._write(Status(fault=error.detail))
            return
        log.error("A request failed", exc_info=error)
        if isinstance(error, FedwardError):
            self._write(Status(fault=error.cause, remedy=error.remedy))
        else:
            self._write(Status(fault=f"{type(error).__name__}: {error}"))

    def _write(self, status: Status) -> None:
        if status != self._written:
            status.save(self._path)
            self._written, self._written_at = status, time.monotonic()
