"""The array of a core with bf16, behind the converters on its two edges."""

from amaranth import Cat, Module, Mux, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.config import Config
from tpugen.spec.formats import Format
from tpugen_hdl.floats import conversions
from tpugen_hdl.matrix.mxu import Mxu
from tpugen_hdl.matrix.pe import FloatProcessingElement
from tpugen_hdl.pipeline import delayed


class FloatMxu(wiring.Component):
    """As `Mxu`, but `x` and `weights` are the bytes of numbers in any format, and `sums` are fp32.

    bf16 holds every FP8 and int8 exactly, and fp32 every sum of 256 products of int8, so one
    kind of PE serves for all.
    """

    def __init__(self, config: Config) -> None:
        rows, cols, self.formats = config.rows, config.cols, len(config.formats)
        self.array = Mxu(
            rows, cols, taps=config.taps, sum_latency=config.sum_latency, pe=FloatProcessingElement
        )
        self.sum_bits, self.latency = 32, conversions.LATENCY + self.array.latency
        controls = {"dense": rows, "tap": config.taps, "swap": 1, "load": rows}
        self._controls = tuple(controls)
        super().__init__(
            {name: In(bits) for name, bits in controls.items()}
            | {"x": In(16 * max(rows, cols)), "weights": In(16 * cols)}
            | {"format": In(Format), "weight_format": In(Format)}
            | {"sums": Out(data.ArrayLayout(signed(32), cols))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.array = array = self.array
        for name in self._controls:
            late = delayed(m, getattr(self, name), conversions.LATENCY, name=name)
            m.d.comb += getattr(array, name).eq(late)
        m.d.comb += [
            array.x.eq(self._widened(m, self.x, self.format, "x")),
            array.weights.eq(self._widened(m, self.weights, self.weight_format, "weight")),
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
