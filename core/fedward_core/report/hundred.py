"""A hundred patients, drawn as dots by what happened to them."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Group:
    """The patients of one outcome. The macro `hundred` in `parts.html` draws them."""

    caption: str
    share: float
    colour: str
    is_filled: bool = True


def out_of_a_hundred(groups: Sequence[Group]) -> list[tuple[Group, int]]:
    """Dots that add up to 100. A group with anyone in it gets one, so no miss is rounded away."""
    total = sum(group.share for group in groups)
    exact = [100 * group.share / total for group in groups]
    dots = [max(round(each), int(each > 1e-9)) for each in exact]
    while excess := sum(dots) - 100:
        step = 1 if excess < 0 else -1
        movable = (n for n, count in enumerate(dots) if min(count, count + step) > 0)
        dots[max(movable, key=lambda n: step * (exact[n] - dots[n]))] += step
    return list(zip(groups, dots, strict=True))
