"""Keeps a worker running for each study whose request asks for one, and saves their statuses."""

import logging
from collections.abc import Callable

from fedward_core.errors import FedwardError
from fedward_core.files import file_version
from fedward_server.studies.presence import PresenceTracker
from fedward_server.studies.store import Presence, StudyRequest, StudyStatus, StudyStore, StudyView
from fedward_server.studies.worker import Worker

log = logging.getLogger(__name__)


class Scheduler:
    """Starts and interrupts workers as the study requests change. `tick` drives it."""

    def __init__(
        self,
        store: StudyStore,
        tracker: PresenceTracker,
        worker_for: Callable[[StudyRequest, StudyStatus], Worker],
    ) -> None:
        self._store = store
        self._tracker = tracker
        self._worker_for = worker_for
        self._versions: dict[str, tuple[int, int] | None] = {}
        self._workers: dict[str, Worker] = {}
        self._unsaved: set[str] = set()
        self.views: dict[str, StudyView] = {}
        self.unreadable: dict[str, str] = {}

    def tick(self) -> None:
        self._read_requests()
        self._collect()
        for id_, view in sorted(self.views.items(), key=lambda each: each[1].request.launched):
            if worker := self._workers.get(id_):
                if worker.request != view.request:
                    worker.interrupt.set()
            elif not view.phase.has_ended or self._may_deliver(view):
                self._workers[id_] = self._worker_for(view.request, view.status)
                self._workers[id_].start()
        self._save()

    def end(self) -> None:
        for worker in self._workers.values():
            worker.interrupt.set()
        for worker in self._workers.values():
            worker.join()
        self._collect()
        self._save()

    def slow_sites(self) -> set[str]:
        awaited = (w.status.waiting_for.items() for w in self._workers.values())
        return {site for each in awaited for site, presence in each if presence == Presence.SLOW}

    def _read_requests(self) -> None:
        for path in self._store.requests.glob("*.json"):
            id_, version = path.stem, file_version(path)
            if self._versions.get(id_) == version:
                continue
            self._versions[id_] = version
            try:
                status = self.views[id_].status if id_ in self.views else self._store.status(id_)
                self.views[id_] = StudyView(StudyRequest.load(path), status)
                self.unreadable.pop(id_, None)
            except FedwardError as error:
                log.error("%s", error)
                self.unreadable[id_] = error.cause

    def _collect(self) -> None:
        for id_, worker in list(self._workers.items()):
            if not worker.is_alive():
                del self._workers[id_]
            if (status := worker.status) != self.views[id_].status:
                self.views[id_] = StudyView(self.views[id_].request, status)
                self._unsaved.add(id_)

    def _save(self) -> None:
        for id_ in list(self._unsaved):
            self.views[id_].status.save(self._store.status_file(id_))
            self._unsaved.remove(id_)

    def _may_deliver(self, view: StudyView) -> bool:
        """Whether a site that missed the end is back. One that refused waits for a resume."""
        status, id_ = view.status, view.request.id
        if not view.phase.has_release or status.cause:
            return False
        return any(
            site not in status.faults
            and self._tracker.presence(site).will_answer
            and id_ not in self._tracker.heartbeat(site).unapproved
            and self._tracker.signing_keys.get(site) == view.request.sites[site]
            for site in status.undelivered
        )
