"""The outbound gate: the one way by which anything leaves a site.

What passes is a protocol message, which holds only hashes, public keys and fixed codes, and as
its payload either a masked vector or the seed of a self mask. Each is in the site's ledger
before it leaves. An exception leaves as a fixed code, since its text could name a patient.

Three things leave without a ledger entry: the heartbeat (fixed codes, and progress in quarters),
a fixed word if the disk is too full for an entry, and the encrypted note that the site leaves for
itself, which `home_summary` makes.
"""

import errno
from collections.abc import Callable
from dataclasses import dataclass

from fedward_core.files import Bytes, sha256
from fedward_core.protocol.heartbeat import HEARTBEAT_HEADER, Heartbeat
from fedward_core.protocol.ledger import Ledger
from fedward_core.protocol.messages import (
    Behind,
    Closed,
    Code,
    Declined,
    DriftVerdict,
    Joined,
    Message,
    Ready,
    Refusal,
    Refused,
    Seed,
    SiteBody,
    Upload,
)
from fedward_core.transport.packet import NO_ROOM, Packet
from fedward_strategies.secure_sum.masks import SEED_BYTES


@dataclass(frozen=True)
class MaskedUpload:
    """An upload's message, with its masked vector."""

    body: Upload
    words: Bytes


@dataclass(frozen=True)
class RevealedSeed:
    """A seed's message, with the seed."""

    body: Seed
    seed: bytes


Answer = Joined | Behind | Ready | Declined | MaskedUpload | RevealedSeed | Closed


class OutboundGate:
    """Answers each of the coordinator's packets with one that is signed and recorded."""

    def __init__(
        self,
        ledger: Ledger,
        coordinator: str,
        handle: Callable[[Message, Bytes], Answer],
        note_fault: Callable[[Exception], None],
    ) -> None:
        self._ledger = ledger
        self._coordinator = coordinator
        self._handle = handle
        self._note_fault = note_fault
        self._last: tuple[bytes, Packet] | None = None
        self._last_refusal: tuple[Refused, Packet] | None = None

    def answer(self, packet: Packet) -> Packet:
        try:
            return self._answer(packet)
        except OSError as error:
            if _code_of(error) != Code.DISK_FULL:
                raise
            self._note_fault(error)
            return Packet(NO_ROOM)

    def _answer(self, packet: Packet) -> Packet:
        if self._last and self._last[0] == packet.header:
            return self._last[1]
        try:
            message = self._ledger.receive(packet, self._coordinator)
            body, payload = _permitted(self._handle(message, packet.payload))
        except Exception as error:
            self._note_fault(error)
            return self._refuse(Refused(code=_code_of(error), request=sha256(packet.header)))
        self._last = (packet.header, self._ledger.send(body, payload))
        return self._last[1]

    def share(self, verdict: DriftVerdict) -> Message:
        """Record a drift verdict, for the heartbeat to carry."""
        return self._ledger.append(verdict)

    def headers(self, heartbeat: Heartbeat) -> dict[str, str]:
        if heartbeat.shared and not isinstance(heartbeat.shared.body, DriftVerdict):
            raise TypeError("A heartbeat carries no message but a drift verdict.")
        return {HEARTBEAT_HEADER: heartbeat.canonical().decode()}

    def _refuse(self, refusal: Refused) -> Packet:
        """A request is judged anew each time, and the same refusal is recorded once."""
        if self._last_refusal is None or self._last_refusal[0] != refusal:
            self._last_refusal = (refusal, self._ledger.send(refusal))
        return self._last_refusal[1]


def _code_of(error: Exception) -> Code:
    if isinstance(error, Refusal):
        return error.code
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
            return Code.DISK_FULL
        cause = cause.__cause__
    return Code.SITE_FAULT


def _permitted(answer: Answer) -> tuple[SiteBody, Bytes]:
    match answer:
        case Joined() | Behind() | Ready() | Declined() | Closed():
            return answer, b""
        case MaskedUpload(body=Upload() as upload):
            return upload, answer.words
        case RevealedSeed(body=Seed() as seed) if len(answer.seed) == SEED_BYTES:
            return seed, answer.seed
    raise TypeError(f"The gate lets no {type(answer).__name__} out.")
