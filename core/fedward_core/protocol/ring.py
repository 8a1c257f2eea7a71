"""The number format of a secure sum: fixed point, modulo a power of two."""

from typing import Literal

from pydantic import Field

from fedward_core.records import Record
from fedward_core.study.charter import MAX_SITES


class Segment(Record):
    """A run of values that share a range and a resolution."""

    length: int = Field(ge=0)
    whole_bits: int = Field(ge=0, le=64)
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
        total_weight = 1 if self.averages else MAX_SITES
        for segment in self.segments:
            largest = total_weight * 2 ** (segment.whole_bits + segment.fraction_bits) + MAX_SITES
            if largest >= 2 ** (self.bits - 1):
                raise ValueError(f"{segment} could overflow {self.bits} bits")

    @property
    def length(self) -> int:
        return sum(segment.length for segment in self.segments)
