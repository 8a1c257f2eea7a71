"""What a site is doing, or why it last refused, in a file that never leaves its home."""

import logging
import math
import threading
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime

from fedward_core.errors import FedwardError
from fedward_core.protocol.messages import Refusal
from fedward_core.records import Record

log = logging.getLogger(__name__)

AWAITS_APPROVAL = "The site has not approved this study."
SECONDS_BETWEEN_WRITES = 0.5
SECONDS_BETWEEN_CONTACTS = 4.0


class Status(Record):
    """What a running site is doing, as its `status.json` holds it."""

    format: Literal[1] = 1
    activity: str = "Waiting"
    done: int = 0
    total: int = 0
    fault: str | None = None
    remedy: str | None = None
    last_contact: AwareDatetime | None = None
    """When the coordinator last accepted this site's key, over TLS that the site verified.

    It is at most about ten seconds old while the connection is up, whether idle or training.
    """
    link_fault: str | None = None
    """Why the connection is down. The next contact clears it."""
    link_remedy: str | None = None
    device: str | None = None
    """What the site computes on, in words. None until it has loaded PyTorch."""


class StatusWriter:
    """Keeps a site's status file up to date. Safe to call from any thread."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._status = Status()
        self._progress_at = self._contact_at = -math.inf
        self._status.save(path)

    def progress(self, activity: str, done: int, total: int) -> None:
        if time.monotonic() - self._progress_at >= SECONDS_BETWEEN_WRITES:
            self._progress_at = time.monotonic()
            self._doing(activity, done, total)

    def device(self, name: str) -> None:
        self._change(device=name)

    def idle(self) -> None:
        self._doing()

    def fault(self, error: Exception) -> None:
        if isinstance(error, Refusal):
            if error.detail == AWAITS_APPROVAL:
                return  # No fault: the status and the log list the offer.
            log.warning("Refused (%s): %s", error.code, error.detail)
            self._doing(fault=error.detail)
            return
        if isinstance(error, FedwardError):
            log.error("%s %s", error.cause, error.remedy)
            self._doing(fault=error.cause, remedy=error.remedy)
        else:
            log.error("The site's work failed", exc_info=error)
            self._doing(fault=f"{type(error).__name__}: {error}")

    def contact(self) -> None:
        if time.monotonic() - self._contact_at >= SECONDS_BETWEEN_CONTACTS:
            if self._contact_at == -math.inf:
                log.info("In contact with the coordinator.")
            self._contact_at = time.monotonic()
            self._change(last_contact=datetime.now(UTC), link_fault=None, link_remedy=None)

    def link_fault(self, error: FedwardError) -> None:
        self._contact_at = -math.inf
        if error.cause != self._status.link_fault:
            log.warning("%s %s", error.cause, error.remedy)
        self._change(link_fault=error.cause, link_remedy=error.remedy)

    def _doing(
        self,
        activity: str = "Waiting",
        done: int = 0,
        total: int = 0,
        fault: str | None = None,
        remedy: str | None = None,
    ) -> None:
        self._change(activity=activity, done=done, total=total, fault=fault, remedy=remedy)

    def _change(self, **fields: object) -> None:
        with self._lock:
            status = self._status.model_copy(update=fields)
            if status == self._status:
                return
            self._status = status
            try:
                status.save(self._path)
            except OSError as error:
                # The file goes stale, which the health check reports. The connection must stay up.
                log.error("Cannot write %s: %s", self._path, error.strerror)
