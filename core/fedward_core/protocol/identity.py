"""A party's signing key. The private half is made at home and never leaves it."""

from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedward_core.errors import FedwardError
from fedward_core.files import sha256, write_atomic
from fedward_core.records import SignedRecord


class Identity:
    """A party's Ed25519 signing key."""

    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key = key
        self.public_key = key.public_key().public_bytes_raw().hex()

    @classmethod
    def at(cls, path: Path) -> Self:
        """The identity stored at `path`, made first if there is none."""
        if not path.exists():
            pem = Ed25519PrivateKey.generate().private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.NoEncryption(),
            )
            write_atomic(path, pem, private=True)
        try:
            key = serialization.load_pem_private_key(path.read_bytes(), password=None)
        except (TypeError, ValueError):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise FedwardError(f"{path} is not a signing key.", "Restore it from a backup.")
        return cls(key)

    def sign(self, record: SignedRecord) -> str:
        return self._key.sign(_signed_bytes(record)).hex()

    def secret(self, *labels: str) -> bytes:
        """32 bytes that only this party can work out, and that it therefore need not store."""
        return derive_key(self._key.private_bytes_raw(), "secret", *labels)


def derive_key(secret: bytes, *labels: str) -> bytes:
    # No label holds a space, so the joined labels read only one way.
    info = " ".join(("fedward", *labels)).encode()
    return HKDF(SHA256(), length=32, salt=None, info=info).derive(secret)


def is_signed_by(public_key: str, record: SignedRecord, signature: str) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
        key.verify(bytes.fromhex(signature), _signed_bytes(record))
    except (InvalidSignature, ValueError):
        return False
    return True


def fingerprint(public_key: str) -> str:
    """128 bits of the key's hash, grouped for reading aloud."""
    digest = sha256(bytes.fromhex(public_key))
    return "-".join(digest[start : start + 4] for start in range(0, 32, 4))


def _signed_bytes(record: SignedRecord) -> bytes:
    return f"fedward {record.TAG}\n".encode() + record.canonical()
