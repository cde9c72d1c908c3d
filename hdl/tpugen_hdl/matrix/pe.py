"""The processing element."""

from amaranth import Module, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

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
        product = delayed(m, x * weight, name="product")
        total = (self.sum_in + product)[: len(self.sum_out)]
        m.d.comb += [
            self.x_out.eq(x),
            self.swap_out.eq(delayed(m, self.swap_in, name="swap")),
            self.load_out.eq(delayed(m, self.load_in, name="load")),
            self.weight_out.eq(delayed(m, self.weight_in, self.sum_latency, name="passing")),
            self.sum_out.eq(delayed(m, total, self.sum_latency, name="sum")),
        ]
        return m
