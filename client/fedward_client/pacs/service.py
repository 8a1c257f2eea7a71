"""The long-running process, whose threads receive, answer, deliver, monitor and erase."""

import logging
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from urllib.parse import quote

import pydicom
from pynetdicom import _config

from fedward_client.device_policy import under_policy_of
from fedward_client.home import SiteHome
from fedward_client.inference.releases import study_of
from fedward_client.pacs.assessment import Predicting, assess
from fedward_client.pacs.delivery import Delivery
from fedward_client.pacs.monitoring import report_if_due
from fedward_client.pacs.receiver import Receiver, hang_up
from fedward_client.pacs.results import rehearse, results_of
from fedward_client.pacs.settings import Settings
from fedward_client.pacs.spool import Spool
from fedward_client.pacs.tls import Tls
from fedward_client.runtime import metrics
from fedward_client.runtime.executor import Stopping, purge_caches
from fedward_client.runtime.metrics import Sample
from fedward_core.errors import FedwardError
from fedward_core.files import alone_in
from fedward_core.study.release import Manifest

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
UPKEEP_SECONDS = 600.0
EVENTS = (
    *("received", "repeated", "ignored", "withdrawn", "damaged", "no_room", "unknown_caller"),
    *("answered", "delivered", "not_stored", "unreachable", "expired", "fault"),
)


def prepare_process() -> None:
    """Settings of the DICOM libraries, which hold for a whole process."""
    _config.LOG_HANDLER_LEVEL = "none"
    # Headers are copied as scanners wrote them, and a warning would put their values in the log.
    pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
    pydicom.config.settings.writing_validation_mode = pydicom.config.IGNORE


class PacsService:
    """Serves one release under one AE title, until `stop` is set."""

    def __init__(
        self,
        home: SiteHome,
        model: Predicting,
        manifest: Manifest,
        settings: Settings,
        stop: threading.Event,
    ) -> None:
        self._home = home
        self._model = model
        self._manifest = manifest
        self._study = study_of(home, manifest)
        self._settings = settings
        self._stop = stop
        self._tls = Tls.load(settings.tls) if settings.tls else None
        self._name = quote(settings.title, safe="").replace(".", "%2E")
        self._spool = Spool(home, home.pacs / self._name)
        self._counts = Counter(dict.fromkeys(EVENTS, 0))
        self._counting = threading.Lock()

    def run(self) -> None:
        settings, spool = self._settings, self._spool
        with closing(spool), alone_in(spool.folder), ExitStack() as stack:
            spool.tidy()
            # Decoded pixels then lie in the home, where the next start or a withdrawal finds them.
            stack.callback(setattr, tempfile, "tempdir", tempfile.tempdir)
            tempfile.tempdir = str(spool.scratch.absolute())
            rehearse(self._model, self._manifest)
            server = Receiver(settings, spool, self._count).listen(self._tls)
            log.info(
                "%s listens on %s:%d%s, and stores results in %s.",
                *(settings.title, *settings.listen, " with TLS" * bool(self._tls)),
                settings.destination,
            )
            delivery = Delivery(settings, spool, self._tls, self._count)
            for step, pause, delay in (
                # A sender that a restart cut off has as long to go on as after any image.
                (self._answer_next, POLL_SECONDS, settings.quiet_seconds),
                (delivery.send_due, POLL_SECONDS, 0),
                (self._upkeep, UPKEEP_SECONDS, 0),
                (self._write_metrics, metrics.EVERY_SECONDS, 0),
            ):
                thread = threading.Thread(target=self._repeat, args=(step, pause, delay))
                thread.start()
                stack.callback(thread.join)
            stack.callback(hang_up, server)
            stack.callback(self._stop.set)
            self._stop.wait()

    def _repeat(self, step: Callable[[], bool | None], pause: float, delay: float) -> None:
        """A step returns true if it has more to do at once. No fault ends the service."""
        with suppress(Stopping), under_policy_of(self._home.path):
            while not self._stop.wait(delay):
                try:
                    delay = 0 if step() else pause
                except Exception as error:
                    delay = max(pause, 1)
                    self._count("fault")
                    if isinstance(error, FedwardError | OSError):
                        log.error("%s", str(error).replace("\n", " "))
                    else:
                        log.exception("A step failed, and will be tried again.")

    def _answer_next(self) -> bool:
        exam = self._spool.next_examination(self._settings.quiet_seconds)
        if exam is None:
            return False
        if not exam.files:
            return self._spool.answer(exam, {}, None)
        assessment = assess(self._model, self._manifest, exam.files, exam.missing)
        results = results_of(assessment, exam.earlier_report)
        if self._spool.answer(exam, results.files, results.report):
            self._count("answered")
            log.info("Answered %d images with the report %s.", len(exam.files), results.report[1])
        return True

    def _upkeep(self) -> None:
        def progress(activity: str, done: int, total: int) -> None:
            if self._stop.is_set():
                raise Stopping

        if lost := self._spool.expire(self._settings.keep_days):
            self._count("expired", lost)
            log.error("%d examinations or results were erased before they were delivered.", lost)
        purge_caches(self._home)
        report_if_due(self._home, self._study, self._spool, datetime.now(UTC), progress)

    def _count(self, event: str, times: int = 1) -> None:
        with self._counting:
            self._counts[event] += times

    def _write_metrics(self) -> None:
        path = self._settings.metrics_folder / f"fedward-pacs-{self._name}.prom"
        metrics.write(path, "fedward_pacs", {"title": self._settings.title}, self._samples())

    def _samples(self) -> Iterator[Sample]:
        backlog = self._spool.backlog()
        waited = time.time() - backlog.oldest if backlog.oldest else 0
        yield Sample("waiting_examinations", "Received and not answered.", backlog.examinations)
        yield Sample("waiting_results", "Made and not yet stored in the archive.", backlog.results)
        yield Sample("longest_wait_seconds", "Of the waiting examinations and results.", waited)
        yield Sample("spool_bytes", "Images and results that are held.", backlog.held_bytes)
        for event in EVENTS:
            yield Sample("events_total", "Since the start.", self._counts[event], {"event": event})
        if self._tls:
            yield metrics.certificate_expiry("dicom", self._tls.expires)
        yield from metrics.drift(self._study, self._manifest.charter.study.name)
