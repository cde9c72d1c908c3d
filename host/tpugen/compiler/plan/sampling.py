"""Picks the laps of a loop that stand for the rest, in a program that is only to be modelled.

Both ends of a loop are kept, as they meet padding, partial tiles and the kernels beside it.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

Times = int | Fraction  # the laps that one stands for
EVERY_LAP = math.inf
# Cycles for the queues between the units to fill or empty: if the array alone sets the pace, and
# if transfers may.
SOON_SETTLED, SLOWLY_SETTLED = 2048, 32_768


def laps(
    counts: Sequence[int], cycles: float, settling: float, edges: Sequence[int] = ()
) -> Iterator[tuple[tuple[int, ...], Times]]:
    """Yields the laps to keep of nested loops, each with the number of laps that it stands for.

    An innermost lap takes about `cycles`. Each loop keeps `settling` cycles at its start, middle
    and end, and at least its `edges` laps.
    """
    axes, cycles = [], max(cycles, 1)
    for count, edge in itertools.zip_longest(counts[::-1], edges[::-1], fillvalue=1):
        axes.append(_kept(count, math.ceil(min(settling / cycles, count)), edge))
        cycles *= count
    for chosen in itertools.product(*axes[::-1]):
        yield tuple(lap for lap, _ in chosen), math.prod(times for _, times in chosen)


def _kept(count: int, sample: int, edge: int) -> list[tuple[int, Times]]:
    edge = max(edge, sample)
    if count <= 2 * edge + sample:
        return [(lap, 1) for lap in range(count)]
    middle, times = (count - sample) // 2, Fraction(count - 2 * edge, sample)
    return [
        *((lap, 1) for lap in range(edge)),
        *((lap, times) for lap in range(middle, middle + sample)),
        *((lap, 1) for lap in range(count - edge, count)),
    ]
