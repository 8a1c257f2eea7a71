"""Where a site touches patients' data: one task at a time, with one study's data in memory."""

import gc
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fedward_client.data.withdrawn import read_withdrawn
from fedward_client.device_policy import under_policy_of
from fedward_client.home import Approval, SiteHome
from fedward_client.protocol.participant import Work
from fedward_client.runtime.status import StatusWriter
from fedward_core.errors import FedwardError, InputError
from fedward_core.progress import Progress
from fedward_core.protocol.heartbeat import Activity
from fedward_core.protocol.messages import Code, Refusal, Request
from fedward_core.study.release import Release
from fedward_strategies.driver import StudyState
from fedward_strategies.secure_sum.fixed_point import Vector

OpenWork = Callable[[SiteHome, Approval, Progress], Work]

STALLED_AFTER_SECONDS = 30 * 60.0
KEEP_DATA_SECONDS = 30 * 60.0
PURGE_EVERY_SECONDS = 3600.0


class Stopping(BaseException):
    """The site is to end. It is no fault, so no handler of faults catches it."""


class TaskExecutor:
    """Runs a site's tasks one at a time, and keeps the last study's data open between them."""

    def __init__(
        self, home: SiteHome, open_work: OpenWork, status: StatusWriter, stop: threading.Event
    ) -> None:
        self._home = home
        self._open_work = open_work
        self._status = status
        self._stop = stop
        self._lock = threading.RLock()
        self._open: tuple[str, Work] | None = None
        self._quarters: int | None = None
        self._purge_at = time.monotonic()
        self._moved_at = time.monotonic()

    def activity(self) -> tuple[Activity, int]:
        if self._home.paused.exists():
            return Activity.PAUSED, 0
        if (quarters := self._quarters) is None:
            return Activity.IDLE, 0
        stalled = time.monotonic() - self._moved_at > STALLED_AFTER_SECONDS
        return Activity.STALLED if stalled else Activity.WORKING, quarters

    def require_unpaused(self) -> None:
        if self._home.paused.exists():
            raise Refusal(Code.PAUSED, "The site is paused.")

    def progress(self, activity: str, done: int, total: int) -> None:
        """Also where long work finds that it is to end."""
        if self._stop.is_set():
            raise Stopping
        self.require_unpaused()
        self._moved_at = time.monotonic()
        self._quarters = max(0, min(3, 4 * done // max(total, 1)))
        self._status.progress(activity, done, total)

    @contextmanager
    def task(self) -> Iterator[None]:
        with self._lock, under_policy_of(self._home.path):
            self._quarters, self._moved_at = 0, time.monotonic()
            try:
                yield
            except BaseException:
                # Work that was broken off may hold a model that is half trained.
                self.clear()
                raise
            finally:
                self._quarters, self._moved_at = None, time.monotonic()

    def work(self, approval: Approval, stamp: str) -> Work:
        """Within a task. The data is read again whenever `stamp` is not the last one."""
        if self._open is None or self._open[0] != stamp:
            self.clear()
            try:
                self._open = (stamp, self._open_work(self._home, approval, self.progress))
            except InputError as error:
                raise Refusal(Code.DATA_UNUSABLE, f"{error.cause} {error.remedy}") from error
        return self._open[1]

    def clear(self) -> None:
        with self._lock:
            if self._open is None:
                return
            self._open = None
            gc.collect()  # A network and its optimiser refer to each other.
            if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
                torch.cuda.empty_cache()

    def clear_if_unused(self) -> None:
        """A study that was stopped never says so."""
        if self._quarters is None and time.monotonic() - self._moved_at > KEEP_DATA_SECONDS:
            self.clear()

    def purge_cache(self) -> None:
        if time.monotonic() < self._purge_at or self._open:
            return
        self._purge_at = time.monotonic() + PURGE_EVERY_SECONDS
        try:
            with self._lock:
                purge_caches(self._home)
        except (FedwardError, OSError) as error:
            self._status.fault(error)


def purge_caches(home: SiteHome) -> None:
    """Old pixels and features go when the cache is used, which an idle site never does."""
    if not home.cache.exists():
        return
    from fedward_client.data.reading.cache import open_cache
    from fedward_client.training.features.store import FeatureStore

    with open_cache(home.cache):
        features = FeatureStore(home.cache)
        features.purge()
        # A chunk that was being computed during a withdrawal is stored after it.
        features.forget(read_withdrawn(home.withdrawn).files)


@dataclass(frozen=True)
class LazyStudyWork:
    """One study's Work, opened only when a request needs its patients."""

    executor: TaskExecutor
    approval: Approval
    stamp: str

    def vector(self, request: Request, state: StudyState) -> Vector | None:
        with self.executor.task():
            return self.executor.work(self.approval, self.stamp).vector(request, state)

    def finish(self, release: Release, state: StudyState) -> None:
        with self.executor.task():
            self.executor.work(self.approval, self.stamp).finish(release, state)
            self.executor.clear()
