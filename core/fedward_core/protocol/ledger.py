"""A party's append-only, hash-chained, signed record of all that it said and heard."""

import os
import re
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path

from fedward_core.errors import FedwardError
from fedward_core.files import Bytes, alone_in, exclusive, sha256, sync_folder, write_atomic
from fedward_core.protocol.identity import Identity
from fedward_core.protocol.messages import (
    Body,
    Closed,
    Code,
    Entry,
    Message,
    Payload,
    Pruned,
    Received,
    Refusal,
    Restored,
)
from fedward_core.transport.packet import MAX_HEADER_BYTES, Packet

LEDGER_FILE = "ledger.jsonl"
MAX_DEPTH = 32
"""How deeply a message's objects and arrays may nest."""
# Recording a message wraps it in another. Without room for that, a message at the very limit
# would leave its receiver with a ledger that can never be read again.
MAX_LINE_BYTES = MAX_HEADER_BYTES + 1024
MAX_LINE_DEPTH = MAX_DEPTH + 3

_ALL_BUT_BRACKETS = re.compile(rb'"(?:[^"\\]|\\.)*+"|[^"\[\]{}]++')


class BrokenLedger(FedwardError):
    """A ledger's line is damaged, unsigned or out of its chain."""

    def __init__(self, path: Path, line: int, fault: str) -> None:
        super().__init__(
            f"Line {line} of the ledger {path} {fault}.",
            "Keep the file as evidence, and restore the home from a backup.",
        )


class Ledger:
    """One message a line. Threads and processes may share it, as `site approve` does with a
    running site: each append takes a lock, and first reads what the others have added.

    The party that answers the protocol opens it as `sole`, which keeps a second one out.
    """

    def __init__(self, path: Path, identity: Identity, *, sole: bool = False) -> None:
        self._path = path
        self._identity = identity
        self._threads = threading.Lock()
        self._last: Message | None = None
        self.head: tuple[int, str] | None = None
        """The number and hash of the last entry."""
        self._length = 0
        self._heard: dict[str, str] = {}
        with ExitStack() as stack:
            if sole:
                stack.enter_context(alone_in(path.parent))
            self._file = stack.enter_context(path.open("ab", buffering=0))
            with self._at_the_end():
                sync_folder(path.parent)
            self._open = stack.pop_all()

    def append(self, body: Body, payload: Bytes = b"", least_number: int = 0) -> Message:
        """Sign `body` and the payload's hash into the ledger, durably.

        Only `Restored` may skip ahead to `least_number`.
        """
        described = describe(payload)
        with self._at_the_end():
            entry = Entry(
                author=self._identity.public_key,
                number=max(self.head[0] + 1 if self.head else 0, least_number),
                previous=self.head[1] if self.head else None,
                time=datetime.now(UTC).isoformat(timespec="seconds"),
                body=body,
                payload=described,
            )
            message = Message(entry=entry, signature=self._identity.sign(entry))
            line = message.canonical() + b"\n"
            self._write(line)
            self._last, self.head = message, (entry.number, sha256(line[:-1]))
            if is_milestone(message):
                write_atomic(head_file(self._path), line)
        return message

    def send(self, body: Body, payload: Bytes = b"") -> Packet:
        """The only way to make a packet: nothing leaves a party without being recorded."""
        return Packet(self.append(body, payload).canonical(), payload)

    def receive(self, packet: Packet, sender: str) -> Message:
        """Verify that the whole packet comes from the key `sender`, and record it.

        The same message twice running is recorded once.
        """
        message = parse_message(packet.header)
        if not message.is_from(sender):
            raise Refusal(Code.BAD_MESSAGE, "A message lacks its sender's signature.")
        if message.entry.payload != describe(packet.payload):
            raise Refusal(Code.BAD_MESSAGE, "A message's payload is not the one that was signed.")
        if self._heard.get(sender) != message.signature:
            self.append(Received(message=message))
            self._heard[sender] = message.signature
        return message

    def mentioning(self, *texts: bytes) -> list[Message]:
        """The entries whose encoding holds any of `texts`."""
        return _skim(self._path, self._identity.public_key, 0, None, texts)[0]

    def holds(self, digest: str) -> bool:
        """Whether an entry has this hash."""
        with self._at_the_end():
            is_last = self.head is not None and self.head[1] == digest
        return is_last or any(m.entry.previous == digest for m in self.mentioning(digest.encode()))

    def close(self) -> None:
        with self._threads:
            self._open.close()

    @contextmanager
    def _at_the_end(self) -> Iterator[None]:
        with self._threads, exclusive(self._file.fileno()):
            if os.fstat(self._file.fileno()).st_size != self._length:
                self._catch_up()
            yield

    def _catch_up(self) -> None:
        if os.fstat(self._file.fileno()).st_size < self._length:
            line = self._last.entry.number + 1 if self._last else 1
            raise BrokenLedger(self._path, line, "was removed while the ledger was in use")
        author = self._identity.public_key
        _, self._last, self._length = _skim(self._path, author, self._length, self._last)
        self.head = (self._last.entry.number, self._last.digest()) if self._last else None
        # A line that a crash cut short was never sent, so nobody holds it.
        self._file.truncate(self._length)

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


def read_ledger(path: Path) -> Iterator[Message]:
    """Every whole line, each verified against the chain and against its author's key."""
    return _read_from(path, None, 0, None)


def _read_from(
    path: Path, author: str | None, offset: int, before: Message | None
) -> Iterator[Message]:
    previous = before.digest() if before else None
    skipped = 0
    for number, line in _lines(path, offset, before):
        message = _signed_line(path, number, line, author)
        if isinstance(message.body, Restored):
            skipped = max(skipped, message.entry.number - number)
        if (message.entry.number, message.entry.previous) != (number + skipped, previous):
            raise BrokenLedger(path, number + 1, "does not follow from the line before")
        author, previous = message.entry.author, sha256(line)
        yield message


def _skim(
    path: Path, author: str, offset: int, before: Message | None, texts: Sequence[bytes] = ()
) -> tuple[list[Message], Message | None, int]:
    """Of one's own ledger: the entries that hold any of `texts`, the last, and where it ends.

    The last signature vouches for every byte that the chain of hashes leads back through, so no
    other line is parsed unless it is wanted. Years of history then cost a fraction of a second.
    """
    previous, end = before.digest() if before else None, offset
    found, last = [], None
    try:
        for last in _lines(path, offset, before):
            number, line = last
            # Keys are sorted, so the entry's own link comes after any in the messages it holds.
            link = f'"{previous}"' if previous else "null"
            if not line.rpartition(b'"previous":')[2].startswith(link.encode()):
                raise BrokenLedger(path, number + 1, "does not follow from the line before")
            if any(text in line for text in texts):
                found.append(_signed_line(path, number, line, author))
            previous, end = sha256(line), end + len(line) + 1
        return found, _signed_line(path, *last, author) if last else before, end
    except BrokenLedger:
        deque(_read_from(path, author, offset, before), maxlen=0)  # This names the first bad line.
        raise


def _lines(path: Path, offset: int, before: Message | None) -> Iterator[tuple[int, bytes]]:
    """Each whole line after `before`, with its number and without its line feed."""
    first = before.entry.number + 1 if before else 0
    with path.open("rb") as file:
        file.seek(offset)
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), first):
            if not line.endswith(b"\n"):
                if len(line) > MAX_LINE_BYTES:
                    raise BrokenLedger(path, number + 1, "is longer than any entry")
                return
            yield number, line[:-1]


def _signed_line(path: Path, number: int, line: bytes, author: str | None) -> Message:
    try:
        message = parse_message(line, MAX_LINE_BYTES, MAX_LINE_DEPTH)
    except Refusal as error:
        raise BrokenLedger(path, number + 1, "is not a ledger entry") from error
    if not message.is_from(author or message.entry.author):
        raise BrokenLedger(path, number + 1, "is not what its author signed")
    return message
