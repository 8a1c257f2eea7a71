"""A party's record, read from a home or a bundle. Reading it is check 1."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from fedward_core.errors import InputError
from fedward_core.protocol.identity import fingerprint
from fedward_core.protocol.ledger import (
    LEDGER_FILE,
    MAX_LINE_BYTES,
    BrokenLedger,
    head_file,
    is_milestone,
    read_ledger,
)
from fedward_core.protocol.messages import (
    Approved,
    Close,
    Compute,
    DriftVerdict,
    Mask,
    Message,
    Open,
    Received,
    Restored,
    Reveal,
)
from fedward_core.study.release import MANIFEST_FILE
from fedward_strategies.audit.results import Check, Log
from fedward_strategies.audit.transcript import Transcript, charter_of, step_of
from fedward_strategies.evidence import StudyFiles

MAX_LEDGER_BYTES = 2**30

Place = tuple[str, int]
"""An author's key, and an entry's number in that author's ledger."""


class PartyRecord:
    """One party's verified ledger, with every message in it indexed by hash and by study."""

    def __init__(self, folder: Path, log: Log, check: Check = Check.SIGNATURES) -> None:
        """Faults of the record are logged under `check`."""
        self.folder = folder
        self.ledger = folder / LEDGER_FILE
        self.keeper = ""
        """The key that signed the ledger."""
        self.is_coordinators = False
        self.length = 0
        self.next_number = 0
        """Beyond `length` if the keeper lost entries to a restored backup."""
        self.restores: list[Message] = []
        self.is_whole = True
        self.messages: dict[str, Message] = {}
        """By hash: all that the keeper said, heard, or was shown with a valid signature."""
        self.hashes: dict[Place, str] = {}
        """Every entry of any party's ledger that this record has proof of."""
        self.unopened: list[Message] = []
        """Messages about a study whose charter is not in the record."""
        self._log, self._check = log, check
        self._faults: list[tuple[str | None, str, Message | None]] = []
        # A running party writes its ledger first, so the other files are looked at before it.
        head = _start_of(head_file(self.ledger))
        releases = sorted(folder.glob(f"studies/*/release/{MANIFEST_FILE}"))
        if not (head or releases or _start_of(self.ledger)):
            raise InputError(
                f"{folder} has no ledger to audit: it is not a home or a bundle, or no study has "
                "begun there.",
                "Give a home or a bundle. After a simulation: OUT/coordinator or OUT/sites/NAME.",
            )
        self._read(head)
        self.studies = self._transcripts()
        if self.is_whole:
            self._check_ends(releases)
        for key, detail, message in self._faults:
            self.fail(check, key or self.keeper, detail, message)

    def name(self, key: str) -> str:
        for study in self.studies.values():
            if key in study.parties:
                return study.parties[key]
        return f"the key {fingerprint(key)}" if key else f"the keeper of {self.folder}"

    def files(self, study: Transcript) -> StudyFiles:
        return StudyFiles.within(self.folder, study.digest)

    def fail(self, check: Check, key: str, detail: str, message: Message | None) -> None:
        """A finding against the holder of `key`, at the study and step of `message`."""
        study = self.studies.get(charter_of(message.body) or "") if message else None
        step = step_of(message.body) if message else None
        self._log.fail(check, self.name(key), detail, study.label if study else None, step)

    def compare_fingerprints(self, expected: Mapping[str, str]) -> None:
        unmatched = dict(expected)
        for study in self.studies.values():
            for key, party in study.parties.items():
                unmatched.pop(party, None)
                if party in expected and fingerprint(key) != expected[party]:
                    detail = f"Its fingerprint is {fingerprint(key)}; you gave {expected[party]}."
                    study.fail(self._check, party, detail)
        for party in unmatched:
            self._log.fail(self._check, party, "You gave its fingerprint, and no study names it.")

    def _read(self, head: bytes) -> None:
        latest = None
        needs_head = found_head = False
        unsent: list[int] = []
        try:
            if not self.ledger.is_file() or self.ledger.stat().st_size > MAX_LEDGER_BYTES:
                raise BrokenLedger(self.ledger, 1, "cannot be read: it is missing, or over 1 GiB")
            for entry in read_ledger(self.ledger):
                if not self.length:
                    self.keeper = entry.entry.author
                    self.is_coordinators = isinstance(entry.body, Open)
                self.length, self.next_number = self.length + 1, entry.entry.number + 1
                if isinstance(entry.body, Restored):
                    self.restores.append(entry)
                    # What a restored home wrote before it connected never reached another party.
                    for number in unsent:
                        self.hashes.pop((self.keeper, number), None)
                is_offline = isinstance(entry.body, Approved | DriftVerdict)
                unsent = [*unsent, entry.entry.number] if is_offline else []
                latest = self._take(entry) or latest
                if is_milestone(entry):
                    needs_head = True
                    found_head |= entry.canonical() + b"\n" == head
        except BrokenLedger as broken:
            self.is_whole = False
            self._faults.append((None, broken.cause, latest))
            return
        if (head or needs_head) and not found_head:
            detail = (
                f"The ledger does not hold the entry in {head_file(self.ledger)}: it was cut "
                "short or rewritten, or that file was changed or removed."
            )
            self._faults.append((None, detail, latest))

    def _take(self, entry: Message) -> Message | None:
        """Index a ledger entry and the messages within it. Returns the one that it records."""
        self._witness(entry)
        message = entry
        if isinstance(entry.body, Received):
            message = entry.body.message
            if not message.is_from(message.entry.author):
                detail = f"Line {self.length} records a message that its author did not sign."
                self._faults.append((None, detail, message))
                return None
            self._witness(message)
        for shown in _shown_in(message):
            # A forged one proves nothing about its supposed author. Check 3 reports it.
            if shown.is_from(shown.entry.author):
                self._witness(shown)
        return message

    def _witness(self, message: Message) -> None:
        entry, digest = message.entry, message.digest()
        if not isinstance(message.body, Received):
            self.messages.setdefault(digest, message)
        previous = None if isinstance(message.body, Restored) else entry.previous
        for number, known in ((entry.number, digest), (entry.number - 1, previous)):
            if known and self.hashes.setdefault((entry.author, number), known) != known:
                detail = f"It signed two different entries as line {number + 1} of its ledger."
                self._faults.append((entry.author, detail, message))

    def _transcripts(self) -> dict[str, Transcript]:
        by_charter = defaultdict(list)
        for message in self.messages.values():
            if charter := charter_of(message.body):
                by_charter[charter].append(message)
        studies = {}
        for charter, messages in by_charter.items():
            if opened := next((m.body for m in messages if isinstance(m.body, Open)), None):
                studies[charter] = Transcript(opened.charter, messages, self._log)
            else:
                self.unopened += messages
        return studies

    def _check_ends(self, releases: list[Path]) -> None:
        """Anything else in the folder that shows the ledger to have been longer."""
        for message in self.messages.values():
            if message.entry.author == self.keeper and message.entry.number >= self.next_number:
                detail = f"The ledger ends before its own line {message.entry.number + 1}."
                self._faults.append((None, detail, message))
        closed = {self.files(s).release for s in self.studies.values() if s.bodies(Close)}
        for release in releases:
            if release.parent not in closed:
                detail = f"The ledger has no entry for the release in {release.parent}."
                self._faults.append((None, detail, None))
        # A crash leaves the beginning of an entry, or blocks of zeros, and nothing else.
        tail = _unfinished_line(self.ledger).rstrip(b"\0")
        start = b'{"entry":{"author":"' + self.keeper.encode()
        if tail[: len(start)] != start[: len(tail)]:
            self._faults.append((None, "The ledger ends in text that is no entry.", None))


def _shown_in(message: Message) -> Iterable[Message]:
    match body := message.body:
        case Compute():
            return body.joined.values()
        case Mask():
            return body.answers.values()
        case Reveal():
            return body.uploads.values()
    return ()


def _start_of(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(MAX_LINE_BYTES + 1)


def _unfinished_line(ledger: Path) -> bytes:
    with ledger.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_LINE_BYTES - 1))
        return file.read().rpartition(b"\n")[2]
