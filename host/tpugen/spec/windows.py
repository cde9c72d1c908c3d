"""Says how the window of a depthwise pass lies on the array's rows, and which windows fit.

The top rows form segments of three, and the last segment takes any that are left over. Each line of
the window starts a segment, which the line buffer feeds from that line of the image.
"""

import functools
from typing import NamedTuple

from tpugen.spec.config import Config

SEGMENT_ROWS = 3
LINE_OUTPUTS = 28  # that the line buffer holds the inputs of
RING_CYCLES = 3  # its least delay: a vector's write, its read and a register
LUT_RING_WORDS = 64  # a ring no longer than this is not worth a block RAM


class Limit(NamedTuple):
    """A window of `lines` lines may be `width` taps wide, over lines of `outputs` outputs."""

    lines: int
    width: int
    outputs: int


class Tile(NamedTuple):
    """Describes the weights of one pass. A dense tile has a single line."""

    lines: int
    width: int
    above: int = 0  # 1 if its first line of inputs is padding, and is not read
    after: int = 0  # and the same for the last input of each line
    fold: int = 0  # a read holds 2^fold pixels, and its lines are one pixel apart

    @property
    def rows(self) -> int:
        return self.lines * self.width

    @property
    def warm_up(self) -> int:
        """Returns the number of lines that a window reaches back from its last."""
        return -(-(self.lines - 1) >> self.fold)

    def reads(self, outer: int, inner: int) -> int:
        """Returns the number of reads in a depthwise pass over one image."""
        return (outer + self.warm_up - self.above) * (inner + self.width - 1 - self.after)


def sides(count: int, size: int, last: int, pads: int) -> list[tuple[int, int]]:
    """Returns each tile's taps along one axis, and whether it skips padding. Only the first may."""
    first, *rest = [size] * (count - 1) + [last]
    return [(first, pads), *((taps, 0) for taps in rest)]


def segments(taps: int) -> int:
    return max(taps // SEGMENT_ROWS, 1)


def most_folds(config: Config) -> int:
    """Returns how often the line buffer can halve a vector.

    The vector splits into at most 8 pixels, each of 8 bytes or more.
    """
    fitting = (n for n in range(1, 4) if config.cols % (1 << n) == 0 and config.cols >> n >= 8)
    return max(fitting, default=0) if segments(config.taps) > 1 else 0


def pitch(width: int) -> int:
    """Returns the rows of the array from one line of a window to the next."""
    return width + -width % SEGMENT_ROWS


def widest(lines: int, taps: int) -> int:
    """Returns the width of the widest window of `lines` lines that `taps` rows hold.

    A window has at most one line for each segment.
    """
    last_start = SEGMENT_ROWS * (segments(taps) - 1)
    starts = {width: (lines - 1) * pitch(width) for width in range(1, taps + 1)}
    return max(w for w, start in starts.items() if start <= last_start and start + w <= taps)


def longest_delay(segment: int, taps: int) -> int:
    """Returns the longest delay that any window asks of the line buffer, for that segment."""
    return max(
        segment * SEGMENT_ROWS // pitch(width) * (LINE_OUTPUTS + width - 1 + pitch(width))
        for width in range(1, widest(2, taps) + 1)
    )


def ring_bits(segment: int, taps: int) -> int:
    """Returns the width of an address in that segment's ring.

    Segments after the second wait for one more register.
    """
    return (longest_delay(segment, taps) - RING_CYCLES - (segment > 1) + 1).bit_length()


@functools.cache
def limits(config: Config) -> tuple[Limit, ...]:
    """Returns the limits on a depthwise pass, which is legal if it is within any of them."""
    found = []
    for lines in range(1, segments(config.taps) + 1):
        width, outputs = (
            widest(lines, config.taps),
            LINE_OUTPUTS if lines > 1 else config.chunk_rows,
        )
        if (lines - 1) * pitch(width) + width > config.rows:
            # The row without a multiplier borrows one at the end of a line, which must come soon.
            found.append(Limit(lines, width, config.rows))
            width -= 1
        found.append(Limit(lines, width, outputs))
    return tuple(found)
