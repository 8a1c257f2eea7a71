"""Receives images by C-STORE, and acknowledges each only once it is readable and on disk."""

import logging
import os
import re
import socket
from collections.abc import Callable
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pydicom
from pydicom import Dataset
from pynetdicom import AE, _config, evt
from pynetdicom.dsutils import encode_file_meta
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from fedward_client.data.decoded import DecodeFailure
from fedward_client.data.reading.reader import Reader
from fedward_client.pacs.objects import is_ours
from fedward_client.pacs.settings import Settings
from fedward_client.pacs.spool import Arrival, Spool
from fedward_client.pacs.tls import Tls
from fedward_core.errors import FedwardError, InputError, printable
from fedward_core.progress import silent

log = logging.getLogger(__name__)

# PS3.4 B.2.3
SUCCESS = 0x0000
OUT_OF_RESOURCES = 0xA700
DOES_NOT_MATCH = 0xA900
CANNOT_UNDERSTAND = 0xC000
_CALLER_NOT_RECOGNISED = (1, 1, 3)
"""Rejected for good, by the service user, for the calling AE title (PS3.8 9.3.4)."""

MAX_PDU_BYTES = 2**20
SILENCE_SECONDS = 60
_IDENTIFIERS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
_UID = re.compile(r"[0-9A-Za-z][0-9A-Za-z._-]{0,63}")
"""Looser than the standard, as anonymisers are, but safe as a file's name."""


class Refused(Exception):
    """An object that is not kept, with the status that its sender gets."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Receiver:
    """The storage service class provider. `count` is told the outcome of each object and call."""

    def __init__(self, settings: Settings, spool: Spool, count: Callable[[str], None]) -> None:
        self._settings = settings
        self._spool = spool
        self._count = count

    def listen(self, tls: Tls | None) -> ThreadedAssociationServer:
        # Any storage class, in the sender's own transfer syntax: a rule that forwards whole
        # studies then never fails on a report, and nothing is compressed again for our sake.
        _config.UNRESTRICTED_STORAGE_SERVICE = True
        entity = AE(self._settings.title)
        entity.add_supported_context(Verification)
        entity.require_called_aet = True
        entity.maximum_associations = self._settings.max_associations
        entity.maximum_pdu_size = MAX_PDU_BYTES // 8
        entity.acse_timeout, entity.network_timeout = 10, SILENCE_SECONDS
        handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, self._limit),
            (evt.EVT_REQUESTED, self._admit),
            (evt.EVT_C_STORE, self._store),
        ]
        (host, port), context = self._settings.listen, tls.server if tls else None
        try:
            server = entity.start_server(
                (host, port), block=False, ssl_context=context, evt_handlers=handlers
            )
        except OSError as error:
            raise InputError(
                f"Cannot listen on {host}:{port}: {error.strerror}.",
                "Give --listen an address of this machine, and a free port above 1023.",
            ) from error
        assert server is not None
        return server

    def _admit(self, event: evt.Event) -> None:
        peer = event.assoc.requestor
        title = str(getattr(peer.primitive, "calling_ae_title", "")).strip()
        if not any(each.matches(title, peer.address) for each in self._settings.callers):
            event.assoc.acse.send_reject(*_CALLER_NOT_RECOGNISED)
            log.warning("Refused a call from %r at %s: see --allow.", title, peer.address)
            self._count("unknown_caller")
            event.assoc.kill()

    def _limit(self, event: evt.Event) -> None:
        """pynetdicom holds whatever arrives in memory, and waits for ever for a packet's end."""
        association, connection = event.assoc, event.assoc.dul.socket
        assert connection and connection.socket
        connection.socket.settimeout(SILENCE_SECONDS)
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        receive, limit = connection.recv, self._settings.max_object_bytes

        def limited(nr_bytes: int) -> bytearray:
            message = association.dimse.message
            if max(nr_bytes, message.encoded_command_set.tell() if message else 0) > MAX_PDU_BYTES:
                raise ConnectionAbortedError("a packet is longer than was agreed")
            if message and message.data_set and message.data_set.tell() > limit:
                # The rest is dropped as it comes, so that the sender can be told why.
                message.data_set.truncate(message.data_set.seek(limit + 1))
            return receive(nr_bytes)

        connection.recv = limited  # type: ignore[method-assign]

    def _store(self, event: evt.Event) -> int | Dataset:
        try:
            self._count(self._keep(event))
            return SUCCESS
        except Refused as error:
            refusal = error
        except (OSError, FedwardError) as error:
            log.error("Cannot keep an image: %s", str(error).replace("\n", " "))
            refusal = Refused(OUT_OF_RESOURCES, "it cannot be written to disk")
        uid = printable(str(event.file_meta.MediaStorageSOPInstanceUID))
        log.warning("Refused the object %s: %s.", uid, refusal)
        self._count("no_room" if refusal.status == OUT_OF_RESOURCES else "damaged")
        answer = Dataset()
        answer.Status = refusal.status
        answer.ErrorComment = re.sub(r"[^ -\[\]-~]", "?", str(refusal))[:64]
        return answer

    def _keep(self, event: evt.Event) -> str:
        content: BytesIO = event.request.DataSet  # type: ignore[assignment,union-attr]
        size, settings = content.seek(0, os.SEEK_END), self._settings
        lack = None
        if size > settings.max_object_bytes:
            lack = f"it is larger than {settings.max_object_bytes // 2**20} MiB"
        elif not self._spool.make_room(size, settings.max_spool_bytes):
            lack = "the disk or the spool is full"
        if lack:
            self._note_refusal(event, content)
            raise Refused(OUT_OF_RESOURCES, lack)
        with TemporaryDirectory(dir=self._spool.scratch) as scratch:
            draft = Path(scratch, "image.dcm")
            with draft.open("wb") as file:
                file.write(_preamble(event))
                file.write(content.getbuffer())
                file.flush()
                os.fsync(file.fileno())
            # In the decoders' own process, which a damaged file can end without harm.
            (reading,) = Reader(None, Path(scratch, "pixels"), silent).read([draft], [[0]])
            if isinstance(reading, DecodeFailure):
                if reading.harmless:
                    return "ignored"
                self._note_refusal(event, content)
                raise Refused(CANNOT_UNDERSTAND, reading.reason)
            header = pydicom.dcmread(draft, stop_before_pixels=True)
            if is_ours(header):
                return "ignored"
            arrival = replace(_arrival(header), alias=reading.header.patient, source=reading.source)
            if arrival.uid != event.file_meta.MediaStorageSOPInstanceUID:
                raise Refused(DOES_NOT_MATCH, "its SOPInstanceUID is not the request's")
            return self._spool.add(arrival, draft)

    def _note_refusal(self, event: evt.Event, content: BytesIO) -> None:
        """So that its examination is not ruled out on the other images alone."""
        if event.context.transfer_syntax.is_deflated:
            return  # Nothing bounds what it would inflate to.
        start = BytesIO(_preamble(event) + content.getbuffer()[:MAX_PDU_BYTES])
        try:
            header = pydicom.dcmread(start, stop_before_pixels=True)
            arrival = _arrival(header)
        except Exception:  # A parser raises every kind of error on a damaged header.
            return
        if not is_ours(header):
            self._spool.add(arrival, None)


def hang_up(server: ThreadedAssociationServer) -> None:
    """A caller that has not yet asked for an association cannot be aborted, and times out."""
    server.shutdown()
    for association in server.active_associations:
        if association.is_established:
            association.abort()


def _preamble(event: evt.Event) -> bytes:
    return bytes(128) + b"DICM" + encode_file_meta(event.file_meta)


def _arrival(header: Dataset) -> Arrival:
    if wrong := [name for name in _IDENTIFIERS if not _UID.fullmatch(str(header.get(name) or ""))]:
        raise Refused(DOES_NOT_MATCH, f"it has no valid {' or '.join(wrong)}")
    patient = str(header.get("PatientID") or "").strip()
    return Arrival(str(header.StudyInstanceUID), str(header.SOPInstanceUID), patient, patient, "")
