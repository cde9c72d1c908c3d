"""The processing elements: one for integers, and one for floats."""

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.formats import SIGN
from tpugen_hdl.floats.arithmetic import Adder, product
from tpugen_hdl.floats.rounding import normalised, rounded
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed


class ProcessingElement(wiring.Component):
    """`sum_out = sum_in + x × weight`, with the next weight waiting in a shadow register.

    `x`, `swap` and `load` leave on the right a cycle after they enter. `swap` brings the shadow
    weight into use for the `x` beside it, and `load` may refill the shadow in that same cycle.
    `sum_in` is due `PRODUCT_LATENCY` cycles after its `x`. Sums, and the weights on their way to
    lower rows, leave at the bottom `sum_latency` cycles after they enter. One DSP.
    """

    PRODUCT_LATENCY = 2

    def __init__(self, operand_bits: int, sum_bits: int, sum_latency: int = 1) -> None:
        self.operand_bits, self.sum_bits, self.sum_latency = operand_bits, sum_bits, sum_latency
        passing = {
            "x": signed(operand_bits),
            "swap": 1,
            "load": 1,
            "weight": signed(operand_bits),
            "sum": signed(sum_bits),
        }
        super().__init__(
            {f"{name}_in": In(shape) for name, shape in passing.items()}
            | {f"{name}_out": Out(shape) for name, shape in passing.items()}
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        shadow = Signal.like(self.weight_in, reset_less=True)
        weight = Signal.like(self.weight_in, reset_less=True)
        with m.If(self.load_in):
            m.d.sync += shadow.eq(self.weight_in)
        with m.If(self.swap_in):
            m.d.sync += weight.eq(shadow)

        x = delayed(m, self.x_in, name="x")
        total, taken = self._total(m, x, weight)
        m.d.comb += [
            self.x_out.eq(x),
            self.swap_out.eq(delayed(m, self.swap_in, name="swap")),
            self.load_out.eq(delayed(m, self.load_in, name="load")),
            self.weight_out.eq(delayed(m, self.weight_in, self.sum_latency, name="passing")),
            self.sum_out.eq(delayed(m, total, self.sum_latency - taken, name="sum")),
        ]
        return m

    @classmethod
    def widths(cls, operand_bits: int, rows: int) -> tuple[int, int]:
        """Of its operands, and of the sums of a column."""
        return operand_bits, 2 * operand_bits + rows.bit_length() - 1

    def _total(self, m: Module, x: Value, weight: Value) -> tuple[Value, int]:
        """The sum, and how many cycles after `sum_in` it comes."""
        product = delayed(m, x * weight, name="product")
        return (self.sum_in + product)[: len(self.sum_out)], 0


class FloatProcessingElement(ProcessingElement):
    """Multiplies bf16 and adds in fp32, so `sum_latency` is at least the adder's.

    An operand has a 17th bit, which is set if it is in use. An `x` that is not adds nothing, even
    to a stale weight of infinity.
    """

    PRODUCT_LATENCY = 3

    @classmethod
    def widths(cls, operand_bits: int, rows: int) -> tuple[int, int]:
        return 17, 32

    def _total(self, m: Module, x: Value, weight: Value) -> tuple[Value, int]:
        exact = normalised(m, product(m, x[:16], weight[:16]), (1,), "normal")
        term = Mux(delayed(m, x[16], name="in_use"), rounded(m, exact, "nearest"), SIGN)
        return Adder().of(m, self.sum_in, delayed(m, term, name="term"), "adder"), Adder.LATENCY
