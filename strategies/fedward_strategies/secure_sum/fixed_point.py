"""Real numbers to ring words and back. Nothing clips, and nothing wraps."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedward_core.arrays import Floats
from fedward_core.files import Bytes
from fedward_core.protocol.messages import Code, Refusal
from fedward_core.protocol.ring import Ring, Segment

Words = NDArray[np.unsignedinteger[Any]]
Signed = NDArray[np.signedinteger[Any]]

CHECK_WORDS = 8
"""Zeros at the end of every vector. They sum to zero only if all the masks cancelled."""
TAG_WORDS = 32
"""Between the values and the zeros of a vector that travels. See `tags`."""
BLOCK = 2**15
"""Values handled at a time, so that every intermediate array stays in the processor's cache."""
_LOW_SIGN = 0x8000
"""A narrow word is low + high * 2 ** 16, so a negative low half borrows one from the high half.
Adding this and then flipping it gives the two halves as they were."""


@dataclass(frozen=True)
class Part:
    """One segment of a site's vector."""

    values: NDArray[np.floating[Any]]
    share: float = 1.0
    """The site's weight in an averaging ring."""


Vector = Sequence[Part]


def statistics_ring(length: int, fraction_bits: int = 0) -> Ring:
    """For plain sums. Totals stay below 2 ** 53, so float64 holds them exactly."""
    segment = Segment(length=length, whole_bits=46 - fraction_bits, fraction_bits=fraction_bits)
    return Ring(bits=64, averages=False, segments=(segment,))


def size_in_bytes(ring: Ring, *, tagged: bool = False) -> int:
    words = sum(map(ring.words_of, ring.segments)) + tagged * TAG_WORDS + CHECK_WORDS
    return words * ring.bits // 8


def zeros(ring: Ring, *, tagged: bool = False) -> Words:
    return np.zeros(size_in_bytes(ring, tagged=tagged), np.uint8).view(f"<u{ring.bits // 8}")


def as_words(ring: Ring, payload: Bytes, *, tagged: bool = False) -> Words:
    """A view of a vector that was stored or received. Those of protocol 1 have no tag."""
    if memoryview(payload).nbytes != size_in_bytes(ring, tagged=tagged):
        raise Refusal(Code.BAD_MESSAGE, "A vector is not as long as its ring says.")
    return np.frombuffer(payload, f"<u{ring.bits // 8}")


def as_bytes(words: Words | NDArray[np.float32]) -> memoryview:
    return words.data.cast("B")


def encode(ring: Ring, vector: Vector, *, tagged: bool = False) -> Words:
    words = zeros(ring, tagged=tagged)
    for segment, part, stretch in zip(ring.segments, vector, _stretches(ring, words), strict=True):
        values = part.values.ravel()
        if len(values) != segment.length or not 0 <= part.share <= 1:
            raise Refusal(Code.OUT_OF_RANGE, "The vector does not fit the step's ring.")
        target = stretch.view("<i2")[: len(values)] if ring.is_narrow(segment) else stretch
        limit = 2.0**segment.whole_bits
        scale = np.float64(part.share * 2.0**segment.fraction_bits)
        for start in range(0, len(values), BLOCK):
            block = values[start : start + BLOCK]
            # Written so that NaN, which fails every comparison, is refused too.
            if not (-limit <= block.min() and block.max() <= limit):
                raise Refusal(
                    Code.OUT_OF_RANGE,
                    f"The site withheld its vector, which holds {np.abs(block).max():g} where "
                    f"the limit is {limit:g}.",
                )
            np.rint(block * scale, out=target[start : start + BLOCK], casting="unsafe")
        if ring.is_narrow(segment):
            stretch ^= _LOW_SIGN
            stretch -= _LOW_SIGN
    return words


def signed_parts(ring: Ring, words: Words) -> Iterator[Signed]:
    """Each segment's values, as whole numbers of its step. Only one is unpacked at a time."""
    for segment, stretch in zip(ring.segments, _stretches(ring, words), strict=True):
        yield _unpacked(ring, segment, stretch)


def decode(ring: Ring, words: Words, segment: int = 0) -> Floats:
    signed = _unpacked(ring, ring.segments[segment], _stretches(ring, words)[segment])
    return signed.astype(np.float64) * 2.0 ** -ring.segments[segment].fraction_bits


def length_of(arrays: Iterable[NDArray[Any]]) -> float:
    """The Euclidean length of them all together, without a copy of the whole."""
    blocks = (
        flat[start : start + BLOCK].astype(np.float32, copy=False)
        for flat in map(np.ravel, arrays)
        for start in range(0, len(flat), BLOCK)
    )
    return math.sqrt(sum(float(block @ block) for block in blocks))


def _stretches(ring: Ring, words: Words) -> list[Signed]:
    """A view of each segment's words, as two's complement."""
    ends = np.cumsum([ring.words_of(segment) for segment in ring.segments])
    return np.split(words.view(f"<i{ring.bits // 8}"), ends)[:-1]


def _unpacked(ring: Ring, segment: Segment, stretch: Signed) -> Signed:
    if not ring.is_narrow(segment):
        return stretch
    halves = stretch + _LOW_SIGN
    halves ^= _LOW_SIGN
    return halves.view("<i2")[: segment.length]
