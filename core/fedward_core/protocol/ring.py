"""The number format of a secure sum: fixed point, modulo a power of two."""

from typing import Literal

from pydantic import Field

from fedward_core.records import Record
from fedward_core.study.charter import MAX_SITES


class Segment(Record):
    """A run of values that share a range and a resolution."""

    length: int = Field(ge=0)
    whole_bits: int = Field(ge=-64, le=64)
    """Each site's values lie within plus or minus 2 ** whole_bits."""
    fraction_bits: int = Field(ge=0, le=64)

    def error_bound(self, sites: int) -> float:
        """How far a decoded sum can be from the exact one: half a step for each site."""
        return sites * 2.0 ** -(self.fraction_bits + 1)


class Ring(Record):
    """The layout of one sum's vector: its word size, and each segment's range."""

    bits: Literal[32, 64]
    averages: bool
    """Whether each site scales its values by a share, the shares adding up to at most one."""
    segments: tuple[Segment, ...]

    def model_post_init(self, context: object) -> None:
        """Prove the headroom, so that a ring that exists is a ring that cannot wrap."""
        for segment in self.segments:
            if not self._holds(segment, self.bits):
                raise ValueError(f"{segment} could overflow {self.bits} bits")

    @property
    def length(self) -> int:
        """In values, of which a word may hold two."""
        return sum(segment.length for segment in self.segments)

    def is_narrow(self, segment: Segment) -> bool:
        """Whether its sums fit in 16 bits, so that its values travel two to a word."""
        return self.bits == 32 and self._holds(segment, 16)

    def words_of(self, segment: Segment) -> int:
        return (segment.length + 1) // 2 if self.is_narrow(segment) else segment.length

    def _holds(self, segment: Segment, bits: int) -> bool:
        total_weight = 1 if self.averages else MAX_SITES
        largest = total_weight << max(segment.whole_bits + segment.fraction_bits, 0)
        return largest + MAX_SITES < 1 << (bits - 1)
