"""Masks that hide each vector and cancel in the sum."""

from collections.abc import Iterable, Mapping

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes

from fedward_core.protocol.identity import derive_key
from fedward_core.protocol.messages import Code, Refusal
from fedward_strategies.secure_sum.cohort import Cohort
from fedward_strategies.secure_sum.fixed_point import BLOCK, CHECK_WORDS, Words

SEED_BYTES = 32


def add_masks(words: Words, site: str, key: X25519PrivateKey, cohort: Cohort, seed: bytes) -> None:
    """Turn a site's vector into its upload, in place."""
    digest = cohort.digest()
    streams = [(derive_key(seed, "mask", "self", digest, site), True)]
    for peer, peer_key in cohort.keys.items():
        if peer != site:
            secret = shared_secret(key, peer, peer_key)
            pair = derive_key(secret, "mask", "pair", digest, *sorted((site, peer)))
            streams.append((pair, site < peer))
    apply_streams(words, streams)


def remove_self_masks(total: Words, cohort_digest: str, seeds: Mapping[str, bytes]) -> None:
    """Turn the sum of a whole cohort's uploads into the sum of its vectors, in place."""
    keys = (derive_key(seed, "mask", "self", cohort_digest, site) for site, seed in seeds.items())
    apply_streams(total, ((key, False) for key in keys))
    if total[-CHECK_WORDS:].any():
        raise Refusal(Code.BAD_COHORT, "The masks did not cancel: an upload or a seed is wrong.")


def shared_secret(key: X25519PrivateKey, peer: str, peer_key: str) -> bytes:
    try:
        return key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(peer_key)))
    except ValueError as error:
        raise Refusal(Code.BAD_COHORT, f"The key of {peer} gives no secret.") from error


def stream_of(key: bytes) -> CipherContext:
    """AES-256-CTR. A key serves one stream only, so its counter can start at zero."""
    return Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()


def apply_streams(words: Words, streams: Iterable[tuple[bytes, bool]]) -> None:
    """Add (True) or subtract (False) each key's stream."""
    ciphers = [(stream_of(key), adds) for key, adds in streams]
    plain = memoryview(bytes(BLOCK * words.itemsize))
    buffer = bytearray(len(plain) + 16)
    mask = np.frombuffer(buffer, words.dtype)
    for start in range(0, len(words), BLOCK):
        block = words[start : start + BLOCK]
        for cipher, adds in ciphers:
            cipher.update_into(plain[: block.nbytes], buffer)
            (np.add if adds else np.subtract)(block, mask[: len(block)], out=block)
