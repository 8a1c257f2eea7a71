"""A packet as Flower's public records, and back."""

from collections.abc import Collection
from typing import cast

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict

from fedward_core.errors import FedwardError
from fedward_core.transport.packet import MAX_HEADER_BYTES, MAX_PAYLOAD_BYTES, Packet

MESSAGE_TYPE = "query"

# Flower's error codes for a message lost on the way: no request, no reply, no node.
LOST_IN_TRANSIT = frozenset({3, 4, 5})
# Flower's error code for a ClientApp that raised.
APP_FAILED = 2
# Records up to this size ride inside their Flower message, which saves seven round trips.
INLINE_BYTES = 2**18


def to_records(packets: Collection[Packet]) -> list[RecordDict]:
    """The records of each packet. A payload that several share is chunked and hashed once."""
    payloads: dict[int, ArrayRecord] = {}
    records = []
    for packet in packets:
        _check_size(len(packet.header), memoryview(packet.payload).nbytes)
        if id(packet.payload) not in payloads:
            payloads[id(packet.payload)] = _flat_array(memoryview(packet.payload))
        header = ConfigRecord({"bytes": packet.header})
        records.append(RecordDict({"header": header, "payload": payloads[id(packet.payload)]}))
    return records


def from_records(records: RecordDict) -> Packet:
    """The packet in `records`, which come from another machine and may hold anything."""
    header, array = _entry(records, "header"), _entry(records, "payload")
    if not (isinstance(header, bytes) and isinstance(array, Array)):
        raise FedwardError(
            "A Flower message arrived that holds no fedward packet.",
            "Run the same version of fedward at the coordinator and at every site.",
        )
    _check_size(len(header), len(array.data))
    return Packet(header, array.data)


def fits_inline(message: Message) -> bool:
    """Whether the message is small enough to travel whole."""
    if message.has_error():
        return True
    sizes = (
        record.count_bytes() if isinstance(record, ArrayRecord) else len(record.deflate())
        for record in message.content.values()
    )
    return sum(sizes) <= INLINE_BYTES


def _entry(records: RecordDict, name: str) -> object:
    # Views such as `records.array_records` are reference cycles, which would pin the payload.
    return records[name].get("bytes") if name in records else None


def _flat_array(payload: memoryview) -> ArrayRecord:
    array = Array(dtype="uint8", shape=(payload.nbytes,), stype="raw", data=b"")
    # The constructor insists on `bytes`, which is a copy; chunking needs only a view.
    large = payload.nbytes > INLINE_BYTES
    array.data = cast(bytes, payload.cast("B")) if large else payload.tobytes()
    record = ArrayRecord()
    record["bytes"] = array
    return record


def _check_size(header: int, payload: int) -> None:
    if header > MAX_HEADER_BYTES or payload > MAX_PAYLOAD_BYTES:
        raise FedwardError(
            f"A message is too large: a header of {header:,} bytes (limit {MAX_HEADER_BYTES:,}) "
            f"and a payload of {payload:,} (limit {MAX_PAYLOAD_BYTES:,}).",
            "Choose a smaller model, or train fewer of its layers.",
        )
