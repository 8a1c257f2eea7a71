"""What the coordinator last wrote about its sites and studies, read so that no file can stop it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from fedward_core.errors import FedwardError
from fedward_server.studies.store import ServerStatus, SharedVerdict, StudyStore, StudyView, now

STALE_AFTER = timedelta(seconds=10)
"""The coordinator writes every four seconds, so by then it has missed two turns."""

_Read = TypeVar("_Read")


@dataclass(frozen=True)
class Snapshot:
    """The last known state of a federation."""

    server: ServerStatus | None
    is_stale: bool
    """Whether the coordinator has stopped writing, so that the rest may be out of date."""
    studies: Sequence[StudyView]
    """The latest first."""
    verdicts: Mapping[str, SharedVerdict]
    damaged: Sequence[str]
    """A sentence for each file that cannot be read."""


class SnapshotReader:
    """Reads the study store. For a file that has become unreadable, it gives what it last read."""

    def __init__(self, store: StudyStore) -> None:
        self.store = store
        self._last_read: dict[str, Any] = {}

    def read(self) -> Snapshot:
        store, damaged = self.store, []

        def latest(name: str, load: Callable[[], _Read]) -> _Read | None:
            try:
                self._last_read[name] = load()
            except FedwardError as error:
                damaged.append(f"{error.cause} {error.remedy}")
            except FileNotFoundError:
                pass
            except OSError as error:
                damaged.append(f"{error.filename} cannot be read: {error.strerror}.")
            return self._last_read.get(name)

        server = latest("server", partial(ServerStatus.load, store.serving_file))
        verdicts = latest("verdicts", store.verdicts)
        studies = [
            latest(path.name, partial(store.study, path.stem))
            for path in store.requests.glob("*.json")
        ]
        return Snapshot(
            server=server,
            is_stale=not server or server.has_ended or now() - server.written > STALE_AFTER,
            studies=sorted(filter(None, studies), key=lambda v: v.request.launched, reverse=True),
            verdicts=verdicts.sites if verdicts else {},
            damaged=damaged,
        )
