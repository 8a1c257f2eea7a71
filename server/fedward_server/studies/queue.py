"""The queue that lets one study train at a time."""

import threading
from collections.abc import Callable
from datetime import datetime

from fedward_server.studies.store import StudyRequest


class TrainingQueue:
    """Studies train one at a time, and one that cannot go on gives way to the next."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._able: dict[str, tuple[bool, datetime]] = {}

    def take(
        self, request: StudyRequest, started: datetime | None, waiting: Callable[[], None]
    ) -> None:
        """A study that has begun goes before one that has not."""
        with self._changed:
            self._able[request.id] = (started is None, started or request.launched)
            while min(self._able, key=self._able.__getitem__) != request.id:
                waiting()
                self._changed.wait(0.2)

    def give_way(self, request: StudyRequest) -> None:
        with self._changed:
            if self._able.pop(request.id, None):
                self._changed.notify_all()
