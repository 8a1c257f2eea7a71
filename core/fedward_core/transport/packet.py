"""What crosses the network, whichever way and by whatever transport."""

from dataclasses import dataclass

from fedward_core.files import Bytes

MAX_HEADER_BYTES = 2 * 2**20
MAX_PAYLOAD_BYTES = 2 * 2**30

NO_ROOM = b"disk-full"
"""The whole reply of a site that cannot even record a refusal, and so may sign none."""


@dataclass(frozen=True)
class Packet:
    """A small signed message, and the bulk bytes whose hash it holds."""

    header: bytes
    payload: Bytes = b""
