"""How long NCM's levels are, which earlier levels each one sees, and where their keys lie in the cache."""

import math
import sys
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Literal

Schedule = Literal["exponential", "quadratic", "cosine", "linear", "square_root", "logarithmic"]
Pattern = Literal["block_diagonal", "two_level", "block_causal"]

REACH: dict[Pattern, int] = {"block_diagonal": 0, "two_level": 1, "block_causal": sys.maxsize}

# From a level's rank, 0 to 1, and the ratio of the last length to the first, to its share of the growth.
_GROWTH: dict[Schedule, Callable[[float, float], float]] = {
    "exponential": lambda rank, ratio: (ratio**rank - 1) / (ratio - 1),
    "quadratic": lambda rank, _: rank**2,
    "cosine": lambda rank, _: 1 - math.cos(math.pi / 2 * rank),
    "linear": lambda rank, _: rank,
    "square_root": lambda rank, _: math.sqrt(rank),
    "logarithmic": lambda rank, ratio: math.log(1 + (ratio - 1) * rank, ratio),
}


def scheduled_levels(first: int, last: int, count: int, schedule: Schedule) -> tuple[int, ...]:
    """Lengths that rounding would make equal are moved apart."""
    lengths = [first]
    for index in range(1, count):
        length = round(first + (last - first) * _GROWTH[schedule](index / (count - 1), last / first))
        lengths.append(min(max(length, lengths[-1] + 1), last - (count - 1 - index)))
    return tuple(lengths)


def cache_slots(lengths: Sequence[int], pattern: Pattern) -> list[slice]:
    """A level takes the slots of those that no later level sees, so attention reads little that is masked."""
    if pattern == "block_causal":
        starts = [0, *accumulate(lengths[:-1])]
    elif pattern == "two_level":  # every other level lies behind the longer of its two neighbours
        starts = [max(lengths[index - 1 : index + 2 : 2]) if index % 2 else 0 for index in range(len(lengths))]
    else:
        starts = [0] * len(lengths)
    return [slice(start, start + length) for start, length in zip(starts, lengths, strict=True)]
