"""How a site notices that its home is an old backup, or that a copy of it is running.

Each request carries a summary of the home, encrypted under a key that never leaves the site. It
has a fixed length and a fresh nonce, so it tells the coordinator nothing, not even when it changes.
The coordinator keeps the latest, and shows it to any process that it has not heard from before.
"""

import hashlib
import math
import secrets
from base64 import b64decode, b64encode
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedward_client.consent.overlap import Disclosure
from fedward_client.data.withdrawn import read_withdrawn
from fedward_client.home import SiteHome
from fedward_core.errors import FedwardError
from fedward_core.files import file_version
from fedward_core.protocol.heartbeat import EarlierClaim, HomeClaim
from fedward_core.protocol.ledger import Ledger
from fedward_core.records import Hex32, Record

FILTER_BITS = 8192
BITS_AN_ID = 4
SEALED_BYTES = 1800
_NONCE_BYTES = 12


class HomeSummary(Record):
    """What a home must never lose: its ledger's end, its withdrawals and its spent budget."""

    format: Literal[1] = 1
    head: tuple[int, Hex32] | None
    withdrawals: int
    withdrawn: str
    """A Bloom filter of keyed hashes of their ids, in Base64."""
    epsilon: float
    place: tuple[int, int]
    """The signing key's inode and change time, which a copy of the home does not share."""

    @property
    def filter(self) -> int:
        return int.from_bytes(b64decode(self.withdrawn))

    def lacks_withdrawals_of(self, later: "HomeSummary") -> bool:
        return self.withdrawals < later.withdrawals or bool(later.filter & ~self.filter)


def filter_of(key: bytes, ids: Iterable[str]) -> int:
    bits = 0
    for each in ids:
        digest = hashlib.blake2b(each.encode(errors="backslashreplace"), key=key).digest()
        for n in range(BITS_AN_ID):
            bits |= 1 << int.from_bytes(digest[4 * n : 4 * n + 4]) % FILTER_BITS
    return bits


def filter_key(home: SiteHome) -> bytes:
    return home.identity().secret("withdrawn")


def summary_of(home: SiteHome) -> HomeSummary:
    """Without its `head`, which only an open ledger knows."""
    ids, key_file = read_withdrawn(home.withdrawn).ids, home.signing_key.stat()
    disclosures = Disclosure.all_in(home)
    return HomeSummary(
        head=None,
        withdrawals=len(ids),
        withdrawn=b64encode(filter_of(filter_key(home), ids).to_bytes(FILTER_BITS // 8)).decode(),
        epsilon=math.fsum(each.epsilon or 0 for each in disclosures),
        place=(key_file.st_ino, key_file.st_ctime_ns),
    )


def lost_home_file(home: SiteHome) -> Path:
    """The later home's summary, present until this one has been recovered."""
    return home.path / "lost-home.json"


class HomeClaimant:
    """Makes this process's claims, and checks the home against the claim of an earlier one."""

    def __init__(self, home: SiteHome, ledger: Ledger) -> None:
        self._home = home
        self._ledger = ledger
        self._cipher = AESGCM(home.identity().secret("summary"))
        self._process = secrets.token_hex(16)
        self._replaces: str | None = None
        self._was_accepted = False
        self._cached: tuple[object, HomeSummary] | None = None

    def claim(self) -> HomeClaim:
        summary = self._summary().model_copy(update={"head": self._ledger.head})
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = nonce + self._cipher.encrypt(nonce, summary.canonical().ljust(SEALED_BYTES), None)
        text = b64encode(sealed).decode()
        return HomeClaim(process=self._process, sealed=text, replaces=self._replaces)

    def accepted(self) -> None:
        if not self._was_accepted:
            lost_home_file(self._home).unlink(missing_ok=True)
        self._was_accepted = True

    def contested(self, earlier: EarlierClaim) -> None:
        if last := self._opened(earlier.claim):
            # Only one process can hold this very home, so one that ran in it has ended.
            is_restart = last.place == self._summary().place and not self._was_accepted
            if earlier.is_live and not is_restart:
                raise FedwardError(
                    "Another copy of this site's home is connected to the coordinator.",
                    "Stop one of the two. This one takes no part until the other has gone.",
                )
            self._require_up_to_date(last)
        self._replaces = earlier.claim.digest()

    def _require_up_to_date(self, last: HomeSummary) -> None:
        lost = []
        if last.head and not self._ledger.holds(last.head[1]):
            lost.append("entries of its ledger")
        if self._summary().lacks_withdrawals_of(last):
            lost.append("withdrawals of patients")
        if lost and not self._ledger.mentioning(last.digest().encode()):
            last.save(lost_home_file(self._home), private=True)
            raise FedwardError(
                "This home is older than the one that last ran, as a restored backup or a copy "
                f"is. It lacks {' and '.join(lost)}, so it takes part in nothing.",
                "Run the site from the latest home. If that is lost, run: fedward site recover",
            )

    def _opened(self, claim: HomeClaim) -> HomeSummary | None:
        """None if it is from before the site enrolled with a new key."""
        sealed = b64decode(claim.sealed)
        try:
            text = self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except InvalidTag:
            return None
        return HomeSummary.model_validate_json(text)

    def _summary(self) -> HomeSummary:
        version = (file_version(self._home.withdrawn), file_version(self._home.disclosures))
        if self._cached is None or self._cached[0] != version:
            self._cached = (version, summary_of(self._home))
        return self._cached[1]
