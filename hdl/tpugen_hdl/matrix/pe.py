"""Describes the processing elements: for integers, for floats, and for a ninth row."""

from amaranth import Module, Mux, Shape, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen.spec.formats import SIGN
from tpugen_hdl.floats.arithmetic import Adder, product
from tpugen_hdl.floats.rounding import normalised, rounded
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed


class ProcessingElement(wiring.Component):
    """Adds `x × weight` to a sum, with one DSP. The next weight waits in a shadow register."""

    PRODUCT_LATENCY = latencies.PRODUCT

    def __init__(self, operand_bits: int, sum_bits: int, sum_latency: int = 1) -> None:
        self.operand_bits, self.sum_bits, self.sum_latency = operand_bits, sum_bits, sum_latency
        operand, total = signed(operand_bits), signed(sum_bits)
        super().__init__(
            {
                **self._more_ports(operand),
                "x_in": In(operand),  # from the left
                "swap_in": In(1),  # brings the shadow weight into use, for the `x_in` beside it
                "load_in": In(1),  # puts `weight_in` in the shadow, even in the cycle of a swap
                "weight_in": In(operand),  # from above, for this row or a lower one
                "sum_in": In(total),  # from above, `PRODUCT_LATENCY` cycles after its `x_in`
                "x_out": Out(operand),  # to the right, a cycle after `x_in`
                "swap_out": Out(1),  # to the right, a cycle after `swap_in`
                "load_out": Out(1),  # to the right, a cycle after `load_in`
                "weight_out": Out(operand),  # downwards, `sum_latency` cycles after `weight_in`
                "sum_out": Out(total),  # downwards, `sum_latency` cycles after `sum_in`
            }
        )
        self.shadow = Signal.like(self.weight_in, reset_less=True)
        self.weight = Signal.like(self.weight_in, reset_less=True)

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m, shadow, weight = Module(), self.shadow, self.weight
        with m.If(self.load_in):
            m.d.sync += shadow.eq(self.weight_in)
        next_weight = Mux(self.swap_in, shadow, weight)
        m.d.sync += weight.eq(next_weight)

        x = delayed(m, self.x_in, name="x")
        total, taken = self._total(m, x, self._factor(m, weight, next_weight))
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
        """Returns the bits of its operands, and of the sums of a column."""
        return operand_bits, 2 * operand_bits + rows.bit_length() - 1

    def _more_ports(self, operand: Shape) -> dict[str, wiring.Member]:
        return {}

    def _factor(self, m: Module, weight: Value, next_weight: Value) -> Value:
        """Returns what to multiply by."""
        return weight

    def _total(self, m: Module, x: Value, weight: Value) -> tuple[Value, int]:
        """Returns the sum, and how many cycles after `sum_in` it comes."""
        product = delayed(m, x * weight, self.PRODUCT_LATENCY - 1, name="product")
        return (self.sum_in + product)[: len(self.sum_out)], 0


class LendingElement(ProcessingElement):
    """In a cycle that makes no output, it multiplies for the `BorrowingElement` of its column."""

    def _more_ports(self, operand: Shape) -> dict[str, wiring.Member]:
        return {
            "lend_in": In(1),  # the `x_in` beside it is the borrower's
            "lend_out": Out(1),  # to the right, a cycle after `lend_in`
            "other_weight": In(operand),  # the borrower's, for that `x_in`
            "product": Out(signed(2 * operand.width)),  # `PRODUCT_LATENCY` cycles after `x_in`
        }

    def _factor(self, m: Module, weight: Value, next_weight: Value) -> Value:
        """The choice has a register of its own, as the multiplier leaves it no time."""
        m.d.comb += self.lend_out.eq(delayed(m, self.lend_in, name="lends"))
        return delayed(m, Mux(self.lend_in, self.other_weight, next_weight), name="factor")

    def _total(self, m: Module, x: Value, weight: Value) -> tuple[Value, int]:
        m.d.comb += self.product.eq(delayed(m, x * weight, self.PRODUCT_LATENCY - 1, name="made"))
        return (self.sum_in + self.product)[: len(self.sum_out)], 0


class BorrowingElement(ProcessingElement):
    """Has no multiplier. Its `x_in` goes to a `LendingElement` too, whose product it adds."""

    def _more_ports(self, operand: Shape) -> dict[str, wiring.Member]:
        return {
            "own_weight": Out(operand),  # the one that its `x_in` is to be multiplied by
            "borrowed": In(signed(2 * operand.width)),  # their product, with `sum_in`
        }

    def _factor(self, m: Module, weight: Value, next_weight: Value) -> Value:
        m.d.comb += self.own_weight.eq(next_weight)
        return weight

    def _total(self, m: Module, x: Value, weight: Value) -> tuple[Value, int]:
        wait = self.sum_latency - 1  # the product comes from anywhere in the column
        product = delayed(m, self.borrowed, wait, name="product")
        above = delayed(m, self.sum_in, wait, name="above")
        return (above + product)[: len(self.sum_out)], wait


class FloatProcessingElement(ProcessingElement):
    """Multiplies bf16 and adds in fp32, so `sum_latency` is at least the adder's.

    An operand has a 17th bit, which is set if it is in use. An `x` that is not adds nothing, even
    to a stale weight of infinity.
    """

    PRODUCT_LATENCY = latencies.FLOAT_PRODUCT

    @classmethod
    def widths(cls, operand_bits: int, rows: int) -> tuple[int, int]:
        return 17, 32

    def _total(self, m: Module, x: Value, weight: Value) -> tuple[Value, int]:
        exact = normalised(m, product(m, x[:16], weight[:16]), (1,), "normal")
        term = Mux(delayed(m, x[16], name="in_use"), rounded(m, exact, "nearest"), SIGN)
        term = delayed(m, term, self.PRODUCT_LATENCY - 2, name="term")
        return Adder().of(m, self.sum_in, term, "adder"), Adder.LATENCY
