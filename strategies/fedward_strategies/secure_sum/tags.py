"""A tag by which each site can tell that a sum is the true one.

The tag is linear in the vector, so the sites' tags add up to the tag of the sum. Its key is known
to the sites and not to the coordinator, whose forgery passes with a chance of 2 ** -32.
"""

import hmac

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fedward_core.protocol.identity import derive_key
from fedward_core.protocol.messages import SumOrigin
from fedward_strategies.secure_sum.fixed_point import BLOCK, CHECK_WORDS, TAG_WORDS, Words
from fedward_strategies.secure_sum.masks import apply_streams, stream_of

_TAG = slice(-TAG_WORDS - CHECK_WORDS, -CHECK_WORDS)


def add_tag(words: Words, study_key: bytes, origin: SumOrigin, site: str) -> None:
    """Write a site's tag into its vector, before the masks."""
    words[_TAG] = _tag(words, study_key, origin, (site,))


def has_true_tag(total: Words, study_key: bytes, origin: SumOrigin) -> bool:
    expected = _tag(total, study_key, origin, origin.sites).tobytes() + bytes(
        CHECK_WORDS * total.itemsize
    )
    return hmac.compare_digest(expected, total[_TAG.start :].tobytes())


def _tag(words: Words, study_key: bytes, origin: SumOrigin, sites: tuple[str, ...]) -> Words:
    """Word k is the sum over j of r[j + k] * value[j], plus each site's pad."""
    label, values = origin.digest(), words[: _TAG.start]
    stream = stream_of(derive_key(study_key, "tag", label))
    tag = np.zeros(TAG_WORDS, words.dtype)
    overlap = stream.update(bytes((TAG_WORDS - 1) * words.itemsize))
    for start in range(0, len(values), BLOCK):
        block = values[start : start + BLOCK]
        drawn = overlap + stream.update(bytes(block.nbytes))
        windows = sliding_window_view(np.frombuffer(drawn, words.dtype), len(block))
        tag += np.einsum("kj,j->k", windows, block)
        overlap = drawn[block.nbytes :]
    # Without the pads, any multiple of a true sum would pass.
    apply_streams(tag, ((derive_key(study_key, "pad", label, site), True) for site in sites))
    return tag
