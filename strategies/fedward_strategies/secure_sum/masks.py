"""Masks that hide each vector and cancel in the sum."""

from collections.abc import Iterable, Mapping

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedward_core.protocol.messages import Code, Refusal
from fedward_strategies.secure_sum.cohort import Cohort
from fedward_strategies.secure_sum.fixed_point import BLOCK, CHECK_WORDS, Words

SEED_BYTES = 32


def add_masks(words: Words, site: str, key: X25519PrivateKey, cohort: Cohort, seed: bytes) -> None:
    """Turn a site's vector into its upload, in place."""
    digest = cohort.digest()
    streams = [(_derive(seed, "self", digest, site), True)]
    for peer, peer_key in cohort.keys.items():
        if peer == site:
            continue
        try:
            secret = key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(peer_key)))
        except ValueError as error:
            raise Refusal(Code.BAD_COHORT, f"The key of {peer} gives no secret.") from error
        streams.append((_derive(secret, "pair", digest, *sorted((site, peer))), site < peer))
    _apply(words, streams)


def remove_self_masks(total: Words, cohort_digest: str, seeds: Mapping[str, bytes]) -> None:
    """Turn the sum of a whole cohort's uploads into the sum of its vectors, in place."""
    keys = (_derive(seed, "self", cohort_digest, site) for site, seed in seeds.items())
    _apply(total, ((key, False) for key in keys))
    if total[-CHECK_WORDS:].any():
        raise Refusal(Code.BAD_COHORT, "The masks did not cancel: an upload or a seed is wrong.")


def _derive(secret: bytes, *labels: str) -> bytes:
    # No site name holds a space, so the joined labels read only one way.
    info = " ".join(("fedward mask", *labels)).encode()
    return HKDF(SHA256(), length=32, salt=None, info=info).derive(secret)


def _apply(words: Words, streams: Iterable[tuple[bytes, bool]]) -> None:
    """Add (True) or subtract (False) each key's AES-256-CTR stream."""
    # A key serves one stream only, so its counter can start at zero.
    ciphers = [
        (Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor(), adds)
        for key, adds in streams
    ]
    plain = memoryview(bytes(BLOCK * words.itemsize))
    buffer = bytearray(len(plain) + 16)
    mask = np.frombuffer(buffer, words.dtype)
    for start in range(0, len(words), BLOCK):
        block = words[start : start + BLOCK]
        for cipher, adds in ciphers:
            cipher.update_into(plain[: block.nbytes], buffer)
            (np.add if adds else np.subtract)(block, mask[: len(block)], out=block)
