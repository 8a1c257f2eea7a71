"""The files through which `fedward study` and `fedward serve` talk. Nothing here is evidence.

The commands write study requests, and the server writes the rest. No heavy library is imported,
so that asking for a status is quick.
"""

import math
import re
import shutil
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, Field

from fedward_core.errors import FedwardError, InputError, did_you_mean
from fedward_core.protocol.messages import require_current_protocol
from fedward_core.records import Hex32, Record
from fedward_core.study.charter import Charter, study_id

GRACE_SECONDS = 300.0
MAX_ACTIVE_STUDIES = 16
"""Fewer than the offers that a site keeps, so that none of ours displaces another."""
SERVING_LASTS = timedelta(seconds=15)
"""A server that has written nothing for this long is taken for dead."""
FULL_DISK_BYTES = 2**20
"""With less than this free, the home's disk is reported as full."""


class Phase(StrEnum):
    """Where a launched study stands."""

    QUEUED = "queued"
    AWAITING_APPROVAL = "waiting for approval"
    RUNNING = "running"
    WAITING = "waiting for sites"
    DELIVERING = "delivering the release"
    COMPLETE = "complete"
    PARTIAL = "partial"
    FAILED = "failed"
    STOPPED = "stopped"

    @property
    def has_release(self) -> bool:
        return self in (Phase.COMPLETE, Phase.PARTIAL)

    @property
    def has_ended(self) -> bool:
        return self.has_release or self in (Phase.FAILED, Phase.STOPPED)


class Presence(StrEnum):
    """What the coordinator knows of a site from its heartbeats."""

    CONNECTED = "connected"
    WORKING = "working"
    SLOW = "slow"
    STALLED = "stalled"
    PAUSED = "paused"
    UNAPPROVED = "waiting for approval"
    DECLINED = "declined"
    OFFLINE = "offline"
    OTHER_VERSION = "other version"
    REVOKED = "revoked"

    @property
    def will_answer(self) -> bool:
        return self in (Presence.CONNECTED, Presence.WORKING, Presence.SLOW)


class StudyRequest(Record):
    """What the `study` commands ask the server to do with one study. Stored in `desk/orders`."""

    format: Literal[1] = 1
    charter: Hex32
    name: str
    launched: AwareDatetime
    rounds: int
    recalibrates: str | None = None
    """The id of the study that trained the model, if this one only calibrates it again."""
    census: bool = False
    """If so, it ends with counts in place of a release."""
    sites: dict[str, Hex32]
    quorum: int
    grace_seconds: float = Field(GRACE_SECONDS, ge=0)
    """Under a quorum: how long a site that is offline, paused or stalled is waited for."""
    deadline_seconds: float | None = Field(None, gt=0)
    """Under a quorum: how long a site that is at work is waited for in one step."""
    stopped: bool = False
    resumed: int = 0

    @property
    def id(self) -> str:
        return study_id(self.charter)


class StudyStatus(Record):
    """The server's account of how far one study has come. Stored in `desk/reports`."""

    format: Literal[1] = 1
    phase: Phase = Phase.QUEUED
    resumed: int = 0
    """As in the study request that this answers."""
    started: AwareDatetime | None = None
    ended: AwareDatetime | None = None
    approved: tuple[str, ...] = ()
    step: str | None = None
    stage_title: str | None = None
    waiting_for: dict[str, Presence] = Field(default_factory=dict)
    training_losses: tuple[float | None, ...] = ()
    validation_losses: tuple[float | None, ...] = ()
    stopped_early: bool = False
    missed: dict[str, int] = Field(default_factory=dict)
    """How many sums each site was absent from."""
    abandoned: tuple[str, ...] = ()
    undelivered: tuple[str, ...] = ()
    faults: dict[str, str] = Field(default_factory=dict)
    """Of sites that the study has gone on without."""
    unfit_reasons: tuple[str, ...] = ()
    cause: str | None = None
    remedy: str | None = None


class SharedVerdict(Record):
    """A site's one-word drift verdict, with its place in that site's ledger."""

    study: str
    verdict: str
    received: AwareDatetime
    author: Hex32
    number: int


class Verdicts(Record):
    """The latest drift verdict of each site that shares them."""

    format: Literal[1] = 1
    sites: dict[str, SharedVerdict] = Field(default_factory=dict)


class SiteView(Record):
    """One site's presence and progress, as the server last published them."""

    presence: Presence
    quarters: int = 0
    last_contact: AwareDatetime | None = None
    advice: str | None = None


class ServerStatus(Record):
    """What the running server publishes every few seconds, in `desk/serving.json`."""

    format: Literal[1] = 1
    federation: str
    address: str
    port: int
    status_page: str | None
    written: AwareDatetime
    has_ended: bool = False
    sites: dict[str, SiteView]
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class StudyView:
    """A study's request together with its status."""

    request: StudyRequest
    status: StudyStatus

    @property
    def phase(self) -> Phase:
        """The server may not have seen the latest request yet, or may not be running."""
        phase = self.status.phase
        if self.request.stopped and not phase.has_release:
            return Phase.STOPPED
        return phase if self.status.resumed == self.request.resumed else Phase.QUEUED

    @property
    def rounds_done(self) -> int:
        return len(self.status.training_losses)

    @property
    def summary(self) -> str:
        status, phase = self.status, self.phase
        if phase == Phase.FAILED:
            return f"failed: {status.cause}"
        if phase.has_release and status.unfit_reasons:
            return f"{phase}, but unfit"
        if phase.has_ended or phase == Phase.QUEUED:
            return phase
        step = (
            f" at {status.step}" if status.step and phase in (Phase.RUNNING, Phase.WAITING) else ""
        )
        sites = ", ".join(
            site if presence.will_answer and presence != Presence.SLOW else f"{site} ({presence})"
            for site, presence in status.waiting_for.items()
            if phase != Phase.RUNNING or presence not in (Presence.CONNECTED, Presence.WORKING)
        )
        text = f"{phase}{step}{': ' if sites else ''}{sites}".replace(f" ({phase})", "")
        if omitted := sorted(status.waiting_for.keys() - self.request.sites.keys()):
            text += f". Left out of this repeat, and must agree to it: {', '.join(omitted)}"
        return text

    @property
    def shortfalls(self) -> list[str]:
        """What makes the run partial."""
        status = self.status
        lines = [f"{site} was absent from {n} of the sums." for site, n in status.missed.items()]
        if status.abandoned:
            steps = ", ".join(status.abandoned)
            lines.append(f"Abandoned after the decision to reveal, so disclosed: {steps}.")
        lines += [f"{site} does not have the release yet." for site in status.undelivered]
        return lines + list(status.faults.values())


@dataclass(frozen=True)
class StudyStore:
    """The study requests and statuses in a coordinator's home."""

    home: Path

    @property
    def requests(self) -> Path:
        return self.home / "desk" / "orders"

    @property
    def serving_file(self) -> Path:
        return self.home / "desk" / "serving.json"

    @property
    def verdicts_file(self) -> Path:
        return self.home / "desk" / "verdicts.json"

    def request_file(self, id_: str) -> Path:
        return self.requests / f"{id_}.json"

    def status_file(self, id_: str) -> Path:
        return self.home / "desk" / "reports" / f"{id_}.json"

    def status(self, id_: str) -> StudyStatus:
        path = self.status_file(id_)
        return StudyStatus.load(path) if path.exists() else StudyStatus()

    def study(self, id_: str) -> StudyView:
        return StudyView(StudyRequest.load(self.request_file(id_)), self.status(id_))

    def studies(self) -> list[StudyView]:
        """In the order of their launch."""
        views = (self.study(path.stem) for path in self.requests.glob("*.json"))
        return sorted(views, key=lambda view: view.request.launched)

    def find(self, wanted: str | None) -> StudyView:
        """By name or by the start of its id. With no word, the latest."""
        studies = self.studies()
        if not studies:
            raise InputError(
                f"No study has been launched in {self.home}.",
                "Check --home, or run: fedward study launch STUDY.yaml",
            )
        if wanted is None:
            return studies[-1]
        is_id = re.fullmatch(r"[0-9a-f]{4,64}", wanted)
        found = [
            view
            for view in studies
            if view.request.name == wanted or (is_id and view.request.charter.startswith(wanted))
        ]
        if len(found) == 1:
            return found[0]
        if found:
            ids = ", ".join(view.request.id for view in found)
            raise InputError(f"Several studies match '{wanted}'.", f"Give one's id: {ids}.")
        hint = did_you_mean(wanted, (view.request.name for view in studies))
        raise InputError(
            f"No study is called '{wanted}'.{hint}", "To list them, run: fedward study status"
        )

    def serving(self) -> ServerStatus | None:
        """None unless the server is running."""
        serving = ServerStatus.load(self.serving_file) if self.serving_file.exists() else None
        if serving and not serving.has_ended and now() - serving.written < SERVING_LASTS:
            return serving
        return None

    def publish(self, status: ServerStatus) -> None:
        try:
            status.save(self.serving_file)
        except OSError:
            # A file's time can be set on a full disk, and tells `outage` that the server lives.
            if self.serving_file.exists() and not status.has_ended:
                self.serving_file.touch()
            raise

    def outage(self) -> FedwardError:
        """Why `serving` is None."""
        path = self.serving_file
        last = ServerStatus.load(path) if path.exists() else None
        age = time.time() - path.stat().st_mtime if last and not last.has_ended else math.inf
        is_running = age < SERVING_LASTS.total_seconds()
        if shutil.disk_usage(self.home).free < FULL_DISK_BYTES:
            return FedwardError(
                f"The coordinator's disk is full, so no study moves, and what {self.home} says of "
                "the studies may be out of date.",
                "Free some space, as with 'fedward prune'. "
                + ("Then" if is_running else "Start 'fedward serve' if it is not running, and")
                + " resume any study that has failed.",
            )
        if is_running:
            return FedwardError(
                f"The coordinator is running, but cannot write to {path.parent}, so what that "
                "says of the studies may be out of date.",
                "Check the disk's free space, the quota and the permissions. The log of "
                "'fedward serve' has the error.",
            )
        return FedwardError(
            "The coordinator is not running, so no study moves.", "Start it: fedward serve"
        )

    def study_folder(self, id_: str) -> Path:
        return self.home / "studies" / id_

    def verdicts(self) -> Verdicts:
        return Verdicts.load(self.verdicts_file) if self.verdicts_file.exists() else Verdicts()

    def place(self, request: StudyRequest) -> None:
        others = (view for view in self.studies() if view.request.id != request.id)
        if not request.stopped and sum(not v.phase.has_ended for v in others) >= MAX_ACTIVE_STUDIES:
            raise InputError(
                f"{MAX_ACTIVE_STUDIES} studies are already running or waiting.",
                "Let one finish, or end one with: fedward study stop NAME",
            )
        request.save(self.request_file(request.id))

    def stop(self, study: StudyView) -> None:
        _require_unfinished(study)
        self.place(study.request.model_copy(update={"stopped": True}))

    def resume(self, study: StudyView, **deadlines: float) -> None:
        require_quorum_for(deadlines, study.request.quorum, len(study.request.sites))
        if not study.status.undelivered:
            _require_unfinished(study)
        require_current_protocol(Charter.load(self.study_folder(study.request.id) / "charter.json"))
        changes = {"stopped": False, "resumed": study.request.resumed + 1, **deadlines}
        self.place(study.request.model_copy(update=changes))


def now() -> datetime:
    return datetime.now(UTC)


def require_quorum_for(deadlines: dict[str, float], quorum: int, sites: int) -> None:
    if not all(map(math.isfinite, deadlines.values())):
        raise InputError("--grace and --deadline take a number of seconds.", "Give one.")
    if deadlines and quorum >= sites:
        raise InputError(
            "--grace and --deadline say when to go on without a site, and this study needs all.",
            "Leave them out, or launch with a --quorum below the number of sites.",
        )


def _require_unfinished(study: StudyView) -> None:
    if study.phase.has_release:
        raise InputError(
            f"The study '{study.request.name}' has finished.",
            f"To copy its release, run: fedward study release {study.request.id} --out FOLDER",
        )
