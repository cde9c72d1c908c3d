"""Says which rows of the array hold which taps of a depthwise window."""

from collections.abc import Iterable

from amaranth import C, Module, Mux
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import windows
from tpugen_hdl.pipeline import one_of


def window_layout(rows: int, taps: int) -> data.StructLayout:
    """A tile is known by its final line, and the final tap of each. A dense one has one line."""
    return data.StructLayout(
        {"lines": range(windows.segments(taps)), "taps": range(max(rows, taps))}
    )


class TapRows(wiring.Component):
    """Looks a window up in a table, and answers a cycle later. Its last line is at the top."""

    def __init__(self, rows: int, taps: int) -> None:
        self._taps = taps
        super().__init__(
            {
                "window": In(window_layout(rows, taps)),  # of this cycle's read
                "used": Out(taps),  # a bit for each row that holds a tap
                "first_line": Out(taps),  # those of the window's first line
                "last_taps": Out(taps),  # those that end a line
                "count": Out(range(max(rows, taps) + 1)),  # rows of weights, in a dense tile too
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        cases = [
            (
                (self.window.lines == lines - 1) & (self.window.taps == width - 1),
                _entry(lines, width),
            )
            for lines in range(1, windows.segments(self._taps) + 1)
            for width in range(1, windows.widest(lines, self._taps) + 1)
        ]
        used, first_line, last_taps, count = (
            one_of([(is_it, C(entry[field])) for is_it, entry in cases]) for field in range(4)
        )
        m.d.sync += [
            self.used.eq(used),
            self.first_line.eq(first_line),
            self.last_taps.eq(last_taps),
            self.count.eq(Mux(self.window.lines == 0, self.window.taps + 1, count)),
        ]
        return m


def _entry(lines: int, width: int) -> tuple[int, int, int, int]:
    starts = [line * windows.pitch(width) for line in range(lines)]
    return (
        _bits(start + tap for start in starts for tap in range(width)),
        _bits(starts[-1] + tap for tap in range(width)),
        _bits(start + width - 1 for start in starts),
        lines * width,
    )


def _bits(rows: Iterable[int]) -> int:
    return sum(1 << row for row in rows)
