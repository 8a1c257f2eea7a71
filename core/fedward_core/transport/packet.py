"""What crosses the network, whichever way and by whatever transport."""

from dataclasses import dataclass

from fedward_core.files import Bytes

MAX_HEADER_BYTES = 2 * 2**20
MAX_PAYLOAD_BYTES = 2 * 2**30


@dataclass(frozen=True)
class Packet:
    """A small signed message, and the bulk bytes whose hash it holds."""

    header: bytes
    payload: Bytes = b""
