"""Stores queued results in the archive. A result leaves the queue only once it is acknowledged."""

import logging
import socket
import time
from collections.abc import Callable
from pathlib import Path

import pydicom
from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from fedward_client.pacs.settings import Settings
from fedward_client.pacs.spool import Spool
from fedward_client.pacs.tls import Tls

log = logging.getLogger(__name__)

RESULTS_AN_ASSOCIATION = 50
MAX_RECONNECT_SECONDS = 30
_CLASSES = (uid.ComprehensiveSRStorage, uid.SecondaryCaptureImageStorage, uid.SegmentationStorage)


class Delivery:
    """The storage service class user. `count` is told the outcome of each attempt."""

    def __init__(
        self, settings: Settings, spool: Spool, tls: Tls | None, count: Callable[[str], None]
    ) -> None:
        self._destination = settings.destination
        self._spool = spool
        self._tls = tls
        self._count = count
        self._entity = AE(settings.title)
        self._entity.connection_timeout = self._entity.acse_timeout = 10
        for kind in _CLASSES:
            self._entity.add_requested_context(
                kind, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
            )
        self._failures = 0
        self._not_before = 0.0

    def send_due(self) -> bool:
        """Returns whether there was anything to send, and an archive to take it."""
        if time.monotonic() < self._not_before:
            return False
        if not (due := self._spool.due_results(RESULTS_AN_ASSOCIATION)):
            return False
        if (association := self._connect()) is None:
            return False
        try:
            for result in due:
                if association.is_established:
                    self._send(association, result)
        finally:
            association.release()
        return True

    def _connect(self) -> Association | None:
        to = self._destination
        try:
            association = self._entity.associate(
                to.host,
                to.port,
                ae_title=to.title,
                tls_args=(self._tls.client, to.host) if self._tls else None,
                evt_handlers=[(evt.EVT_CONN_OPEN, _send_at_once)],
            )
        except OSError as error:
            fault = f"cannot be found ({error.strerror})"
        else:
            if association.is_established:
                if self._failures:
                    log.info("%s takes results again.", to)
                self._failures = 0
                return association
            fault = "does not answer" + (", or TLS fails" if self._tls else "")
            if association.is_rejected or association.rejected_contexts:
                fault = f"refuses results from {self._entity.ae_title}. Register that title there"
        if not self._failures:
            log.error("%s %s. Results are kept, and sent as soon as it takes them.", to, fault)
        self._count("unreachable")
        self._not_before = time.monotonic() + min(2**self._failures, MAX_RECONNECT_SECONDS)
        self._failures += 1
        return None

    def _send(self, association: Association, result: Path) -> None:
        try:
            status = association.send_c_store(pydicom.dcmread(result)).get("Status")
        except FileNotFoundError:
            self._spool.delivered(result)  # Its patient has withdrawn meanwhile.
            return
        except (ValueError, RuntimeError) as error:
            fault = str(error)  # The archive takes no object of this class, or has hung up.
        else:
            if status is not None and code_to_category(status) in ("Success", "Warning"):
                self._spool.delivered(result)
                self._count("delivered")
                return
            fault = "no answer" if status is None else f"status 0x{status:04X}"
        log.warning("%s did not store %s (%s). It is kept.", self._destination, result.stem, fault)
        self._count("not_stored")
        self._spool.not_delivered(result)


def _send_at_once(event: evt.Event) -> None:
    """Nagle's algorithm would hold each object's last packet back for 40 ms."""
    connection = event.assoc.dul.socket
    if connection and connection.socket:
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
