"""The key of a study's tags: known to every site of the study, and never to the coordinator.

Each site names an X25519 key when it joins. In the first step, which needs the whole roster, the
first site by name seals the study key for each of them, inside its signed Ready.
"""

from collections.abc import Mapping
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedward_core.files import write_atomic
from fedward_core.protocol.identity import Identity, derive_key
from fedward_core.protocol.messages import Code, DealtKey, Joined, Message, Ready, Refusal
from fedward_core.study.charter import Charter
from fedward_strategies.secure_sum.cohort import consent_in
from fedward_strategies.secure_sum.masks import shared_secret, stream_of


def joining(identity: Identity, charter_digest: str, omitted: Mapping[str, str]) -> Joined:
    key = _exchange_key(identity, charter_digest).public_key().public_bytes_raw()
    return Joined(charter=charter_digest, key=key.hex(), omitted=dict(omitted))


def _exchange_key(identity: Identity, charter_digest: str) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(identity.secret("exchange", charter_digest))


class StudyKey:
    """One site's share in dealing the study key, and its stored copy."""

    def __init__(self, charter: Charter, site: str, identity: Identity, path: Path) -> None:
        self._charter = charter
        self._digest = charter.digest()
        self._site = site
        self._dealer = min(charter.sites)
        self._identity = identity
        self._path = path

    def deal(self, joined: Mapping[str, Message]) -> DealtKey | None:
        """Only the dealer has anything to send."""
        keys = {}
        for site, author in self._charter.sites.items():
            joining = consent_in(joined, site, author, self._digest)
            if joining is None or joining.key is None:
                raise Refusal(Code.BAD_COHORT, f"The first request lacks the consent of {site}.")
            keys[site] = joining.key
        if self._site != self._dealer:
            return None
        secret = self._identity.secret("tags", self._digest)
        sealed = {site: self._crypt(secret, site, site, key).hex() for site, key in keys.items()}
        return DealtKey(dealer=keys[self._site], sealed=sealed)

    def receive(self, answers: Mapping[str, Message]) -> None:
        """From the answers of a lawful cohort, whose signatures have been checked."""
        if self._path.exists():
            return
        body = answers[self._dealer].body if self._dealer in answers else None
        dealt = body.study_key if isinstance(body, Ready) else None
        if dealt is None or self._site not in dealt.sealed:
            raise Refusal(Code.BAD_COHORT, f"{self._dealer} has dealt this site no study key.")
        sealed = bytes.fromhex(dealt.sealed[self._site])
        secret = self._crypt(sealed, self._site, self._dealer, dealt.dealer)
        write_atomic(self._path, secret, private=True)

    def read(self) -> bytes:
        if not self._path.exists():
            raise Refusal(Code.OUTSIDE_PLAN, "The site took no part in the study's first sum.")
        return self._path.read_bytes()

    def _crypt(self, text: bytes, recipient: str, peer: str, peer_key: str) -> bytes:
        secret = shared_secret(_exchange_key(self._identity, self._digest), peer, peer_key)
        return stream_of(derive_key(secret, "seal", self._digest, recipient)).update(text)
