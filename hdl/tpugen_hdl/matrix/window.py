"""Which rows of the array hold which taps of a depthwise window."""

from collections.abc import Iterable

from amaranth import Module
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import windows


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
        m.d.sync += self.count.eq(self.window.taps + 1)
        m.d.sync += [rows.eq(0) for rows in (self.used, self.first_line, self.last_taps)]
        with m.Switch(self.window.as_value()):
            for lines in range(1, windows.segments(self._taps) + 1):
                for width in range(1, windows.widest(lines, self._taps) + 1):
                    key = self.window.shape().const({"lines": lines - 1, "taps": width - 1})
                    with m.Case(key.as_value()):
                        self._answer(m, lines, width)
        return m

    def _answer(self, m: Module, lines: int, width: int) -> None:
        starts = [line * windows.pitch(width) for line in range(lines)]
        m.d.sync += [
            self.used.eq(_bits(start + tap for start in starts for tap in range(width))),
            self.first_line.eq(_bits(starts[-1] + tap for tap in range(width))),
            self.last_taps.eq(_bits(start + width - 1 for start in starts)),
            self.count.eq(lines * width),
        ]


def _bits(rows: Iterable[int]) -> int:
    return sum(1 << row for row in rows)
