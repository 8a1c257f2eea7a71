"""A party's append-only, hash-chained, signed record of all that it said and heard."""

import fcntl
import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path

from fedward_core.errors import FedwardError
from fedward_core.files import Bytes, sha256, sync_folder, write_atomic
from fedward_core.identity import Identity
from fedward_core.messages import (
    Body,
    Closed,
    Code,
    Entry,
    Message,
    Payload,
    Pruned,
    Received,
    Refusal,
)
from fedward_core.packet import MAX_HEADER_BYTES, Packet

LEDGER_FILE = "ledger.jsonl"
MAX_DEPTH = 32
"""How deeply a message's objects and arrays may nest."""
# Recording a message wraps it in another. Without room for that, a message at the very limit
# would leave its receiver with a ledger that can never be read again.
MAX_LINE_BYTES = MAX_HEADER_BYTES + 1024
MAX_LINE_DEPTH = MAX_DEPTH + 3

_ALL_BUT_BRACKETS = re.compile(rb'"(?:[^"\\]|\\.)*+"|[^"\[\]{}]++')


class BrokenLedger(FedwardError):
    def __init__(self, path: Path, line: int, fault: str) -> None:
        super().__init__(
            f"Line {line} of the ledger {path} {fault}.",
            "Keep the file as evidence, and restore the home from a backup.",
        )


class Ledger:
    """One message a line. While it is open, no other process can open it."""

    def __init__(self, path: Path, identity: Identity) -> None:
        self._identity = identity
        self._head = head_file(path)
        self._file = path.open("ab", buffering=0)
        try:
            self._lock(path)
            self._last: Message | None = None
            length = 0
            for self._last in read_ledger(path, identity.public_key):
                length += len(self._last.canonical()) + 1
            # A line that a crash cut short was never sent, so nobody holds it.
            self._file.truncate(length)
            self._length = length
            sync_folder(path.parent)
        except BaseException:
            self._file.close()
            raise

    def append(self, body: Body, payload: Bytes = b"") -> Message:
        """Sign `body` and the payload's hash into the ledger, durably."""
        entry = Entry(
            author=self._identity.public_key,
            number=self._last.entry.number + 1 if self._last else 0,
            previous=self._last.digest() if self._last else None,
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            body=body,
            payload=describe(payload),
        )
        message = Message(entry=entry, signature=self._identity.sign(entry))
        line = message.canonical() + b"\n"
        self._write(line)
        self._last = message
        if is_milestone(message):
            write_atomic(self._head, line)
        return message

    def send(self, body: Body, payload: Bytes = b"") -> Packet:
        """The only way to make a packet: nothing leaves a party without being recorded."""
        return Packet(self.append(body, payload).canonical(), payload)

    def receive(self, packet: Packet, sender: str) -> Message:
        """Verify that the whole packet comes from the key `sender`, and record it."""
        message = parse_message(packet.header)
        if not message.is_from(sender):
            raise Refusal(Code.BAD_MESSAGE, "A message lacks its sender's signature.")
        if message.entry.payload != describe(packet.payload):
            raise Refusal(Code.BAD_MESSAGE, "A message's payload is not the one that was signed.")
        self.append(Received(message=message))
        return message

    def close(self) -> None:
        self._file.close()

    def _lock(self, path: Path) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise FedwardError(
                f"Another fedward process is using {path.parent}.",
                "Wait for it to finish, or stop it.",
            ) from error

    def _write(self, line: bytes) -> None:
        try:
            rest = memoryview(line)
            while rest:
                rest = rest[self._file.write(rest) :]
            os.fsync(self._file.fileno())
        except BaseException:
            # Otherwise a full disk would leave half a line in the middle of the chain.
            self._file.truncate(self._length)
            raise
        self._length += len(line)


def describe(payload: Bytes) -> Payload | None:
    size = memoryview(payload).nbytes
    return Payload(sha256=sha256(payload), size=size) if size else None


def head_file(ledger: Path) -> Path:
    """A copy of the last milestone, since a chain that lost its end is still a chain."""
    return ledger.with_suffix(".head")


def is_milestone(message: Message) -> bool:
    """Whether a ledger may end here for good."""
    body = message.body
    return isinstance(body.message.body if isinstance(body, Received) else body, Closed | Pruned)


def parse_message(
    text: bytes, max_bytes: int = MAX_HEADER_BYTES, max_depth: int = MAX_DEPTH
) -> Message:
    """Only the canonical encoding is accepted, so a message has one hash for every party."""
    try:
        if len(text) <= max_bytes:
            message = Message.model_validate_json(text)
            if message.canonical() == text and _depth(text) <= max_depth:
                return message
    except ValueError:
        pass  # The parser's own words would quote the sender's text.
    raise Refusal(Code.BAD_MESSAGE, "A message is malformed, or from another protocol version.")


def _depth(json: bytes) -> int:
    brackets = _ALL_BUT_BRACKETS.sub(b"", json)
    return max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets))


def read_ledger(path: Path, author: str | None = None) -> Iterator[Message]:
    """Every whole line, each verified against the chain and against its author's key."""
    previous = None
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b"")):
            if not line.endswith(b"\n"):
                if len(line) > MAX_LINE_BYTES:
                    raise BrokenLedger(path, number + 1, "is longer than any entry")
                return
            try:
                message = parse_message(line[:-1], MAX_LINE_BYTES, MAX_LINE_DEPTH)
            except Refusal as error:
                raise BrokenLedger(path, number + 1, "is not a ledger entry") from error
            author = author or message.entry.author
            if not message.is_from(author):
                raise BrokenLedger(path, number + 1, "is not what its author signed")
            if (message.entry.number, message.entry.previous) != (number, previous):
                raise BrokenLedger(path, number + 1, "does not follow from the line before")
            previous = sha256(line[:-1])
            yield message
