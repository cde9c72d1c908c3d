"""Describes the array of a core with bf16, behind the converters on its two edges."""

from amaranth import Cat, Module, Mux, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import windows
from tpugen.spec.formats import Format
from tpugen_hdl.floats import conversions
from tpugen_hdl.matrix.mxu import Mxu
from tpugen_hdl.matrix.pe import FloatProcessingElement
from tpugen_hdl.pipeline import delayed, split


class FloatMxu(wiring.Component):
    """Works as `Mxu` does, but on numbers in any of the first `formats` formats, with fp32 sums.

    bf16 holds every FP8 and int8 exactly, and fp32 every sum of 256 products of int8, so one kind
    of PE serves for all.
    """

    def __init__(self, rows: int, cols: int, *, taps: int, sum_latency: int, formats: int) -> None:
        self.formats = formats
        self.array = Mxu(rows, cols, taps=taps, sum_latency=sum_latency, pe=FloatProcessingElement)
        self.sum_bits, self.latency = 32, conversions.LATENCY + self.array.latency
        super().__init__(
            {
                "x": In(16 * max(rows, cols)),  # the vector, packed as in the buffer
                "format": In(Format),  # of `x`
                "dense": In(rows),  # the rows that multiply `x[r]`
                "tap": In(taps),  # the rows that act as the taps of a filter instead
                "lines": In(8 * cols * (windows.segments(taps) - 1)),  # their samples, in int8
                "blank": In(taps),  # the taps that lie in the padding
                "pad": In(8),  # the int8 that those multiply
                "swap": In(1),  # brings the shadow tile into use, from this `x` on
                "weights": In(16 * cols),  # a row of the next tile, packed likewise
                "weight_format": In(Format),  # of `weights`
                "load": In(rows),  # the row of the shadow tile that takes them
                "sums": Out(data.ArrayLayout(signed(32), cols)),  # `latency` cycles after `x`
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.array = array = self.array
        for name in ("dense", "tap", "blank", "swap", "load"):
            late = delayed(m, getattr(self, name), conversions.LATENCY, name=name)
            m.d.comb += getattr(array, name).eq(late)
        m.d.comb += [
            array.x.eq(self._widened(m, self.x, self.format, "x")),
            array.weights.eq(self._widened(m, self.weights, self.weight_format, "weight")),
            array.lines.eq(self._integers(m, self.lines, "line")),
            array.pad.eq(self._integers(m, self.pad, "pad")),
            self.sums.eq(array.sums),
        ]
        return m

    def _widened(self, m: Module, row: Value, format: Value, name: str) -> Value:
        operands = []
        for n in range(len(row) // 16):
            code = Mux(format == Format.BF16, row.word_select(n, 16), row.word_select(n, 8))
            wide = conversions.Widener(self.formats).of(m, code, format, f"{name}_widener{n}")
            operands.append(Cat(wide[16:], 1))
        return Cat(operands)

    def _integers(self, m: Module, row: Value, name: str) -> Value:
        return Cat(
            (conversions.Widener(1).of(m, byte, Format.INT8, f"{name}_widener{n}")[16:], 1)
            for n, byte in enumerate(split(row, 8))
        )
