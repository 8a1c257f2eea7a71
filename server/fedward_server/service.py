"""The coordinator's long-running process: one public port, and the studies in its store."""

import logging
import math
import threading
import time
from contextlib import ExitStack, closing, suppress
from functools import partial

from fedward_core.errors import FedwardError
from fedward_core.files import file_version
from fedward_core.protocol.enrolment import host_and_port
from fedward_core.protocol.ledger import Ledger
from fedward_server.federation.certificates import ensure_tls, expiry_warnings
from fedward_server.federation.roster import Roster, read_roster, roster_path
from fedward_server.home import CoordinatorHome
from fedward_server.status.drift_verdicts import DriftVerdictLog
from fedward_server.status.page import LOOPBACK_NAMES, open_status_page
from fedward_server.studies.listener import Listener
from fedward_server.studies.presence import PresenceTracker
from fedward_server.studies.queue import TrainingQueue
from fedward_server.studies.scheduler import Scheduler
from fedward_server.studies.store import Presence, ServerStatus, StudyStore, now
from fedward_server.studies.worker import Worker
from fedward_server.transport.server_app import Channel, server_app
from fedward_server.transport.superlink import EmbeddedSuperLink, open_link

log = logging.getLogger(__name__)

TICK_SECONDS = 0.1
WRITE_SECONDS = 4.0
CERTIFICATE_SECONDS = 3600.0


def serve(
    home: CoordinatorHome,
    stop: threading.Event,
    host: str | None = None,
    port: int | None = None,
    status_port: int | None = None,
    listener: Listener | None = None,
) -> None:
    """Serve until `stop` is set. Whatever was running goes on at the next start."""
    roster, hears = read_roster(home), listener or Listener()
    host, port = host or _default_host(roster), roster.port if port is None else port
    with ExitStack() as stack:
        ledger = stack.enter_context(closing(Ledger(home.ledger, home.identity(), sole=True)))
        tls = ensure_tls(home.tls, roster.hosts)
        link = stack.enter_context(open_link(host, port, tls, roster.node_keys(), home.path))
        log.info("Serving %r to its sites on %s, port %d.", roster.name, host, link.port)
        hears.listening(link.port)
        page = None
        if status_port is not None:
            try:
                page = stack.enter_context(open_status_page(StudyStore(home.path), status_port))
                log.info("The status page is at %s", page)
            except FedwardError as error:
                log.warning("%s %s", error.cause, error.remedy)

        def main(channel: Channel) -> None:
            _Coordinator(home, roster, ledger, link, channel, page, hears).run(stop)

        link.run(server_app(main, link.nodes))
    log.info("Stopped. Studies go on at the next start.")


def _default_host(roster: Roster) -> str:
    host = host_and_port(roster.address)[0]
    if host in LOOPBACK_NAMES:
        return host
    return "::" if ":" in host else "0.0.0.0"


class _Coordinator:
    """The server's loop. It follows the roster, the certificate and the studies."""

    def __init__(
        self,
        home: CoordinatorHome,
        roster: Roster,
        ledger: Ledger,
        link: EmbeddedSuperLink,
        channel: Channel,
        page: str | None,
        listener: Listener,
    ) -> None:
        self._home = home
        self._roster = roster
        self._link = link
        self._page = page
        self._listener = listener
        self._store = StudyStore(home.path)
        self._tracker = PresenceTracker(link, roster.signing_keys())
        worker_for = partial(
            Worker, home, ledger, channel, self._tracker, TrainingQueue(), listener
        )
        self._studies = Scheduler(self._store, self._tracker, worker_for)
        self._verdicts = DriftVerdictLog(self._store, ledger)
        self._roster_version: tuple[int, int] | None = None
        self._certificates_at = self._written_at = -math.inf
        self._expiring: list[str] = []
        self._troubles: dict[str, str] = {}
        self._shown: object = None

    def run(self, stop: threading.Event) -> None:
        chores = (
            self._follow_roster,
            self._keep_certificates,
            self._studies.tick,
            self._take_verdicts,
            self._publish,
        )
        try:
            while not stop.is_set():
                for chore in chores:
                    # A full disk or a damaged file must not cut off the sites.
                    try:
                        chore()
                        self._troubles.pop(chore.__name__, None)
                    except (FedwardError, OSError) as error:
                        if chore.__name__ not in self._troubles:
                            log.error("%s", error)
                        self._troubles[chore.__name__] = " ".join(str(error).splitlines())
                self._listener.tick(self._studies.views)
                stop.wait(TICK_SECONDS)
        finally:
            with suppress(OSError):
                self._studies.end()
                self._publish(has_ended=True)

    def _follow_roster(self) -> None:
        version = file_version(roster_path(self._home))
        if version is None or version != self._roster_version:
            roster = read_roster(self._home)
            self._link.admit(roster.node_keys(), (each.node_key for each in roster.barred()))
            self._tracker.signing_keys = roster.signing_keys()
            self._roster, self._roster_version = roster, version
            log.info("Admitted sites: %s.", ", ".join(roster.node_keys()) or "none")

    def _keep_certificates(self) -> None:
        """The coordinator's own is renewed here. The HTTPS server picks it up by itself."""
        period = CERTIFICATE_SECONDS / (60 if self._expiring else 1)
        if time.monotonic() - self._certificates_at >= period:
            self._certificates_at = time.monotonic()
            try:
                ensure_tls(self._home.tls, self._roster.hosts)
                warnings = []
            except FedwardError as error:
                warnings = [f"{error.cause} {error.remedy}"]
            warnings += expiry_warnings(self._home.tls)
            for warning in warnings:
                if warning not in self._expiring:
                    log.warning("%s", warning)
            self._expiring = warnings

    def _take_verdicts(self) -> None:
        for site in self._tracker.signing_keys:
            if verdict := self._tracker.heartbeat(site).shared:
                self._verdicts.take(site, verdict, self._studies.views)

    def _publish(self, has_ended: bool = False) -> None:
        sites = {site: self._tracker.view(site) for site in sorted(self._roster.sites)}
        for site in self._studies.slow_sites():
            sites[site] = sites[site].model_copy(update={"presence": Presence.SLOW})
        warnings = (*self._expiring, *self._troubles.values(), *self._studies.unreadable.values())
        shown = ({site: view.presence for site, view in sites.items()}, warnings, has_ended)
        if shown == self._shown and time.monotonic() - self._written_at < WRITE_SECONDS:
            return
        status = ServerStatus(
            federation=self._roster.name,
            address=self._roster.address,
            port=self._link.port,
            status_page=self._page,
            written=now(),
            has_ended=has_ended,
            sites=sites,
            warnings=warnings,
        )
        self._store.publish(status)
        self._shown, self._written_at = shown, time.monotonic()
