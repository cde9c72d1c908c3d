"""Describes the arithmetic of one lane."""

from amaranth import C, Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed, named, select, split
from tpugen_simt.rtl.common import OPERATION, Unit

DIVISION_CYCLES = 33


class Lane(wiring.Component):
    """Its four multipliers make either a dot product of bytes, or one product of words.

    Operands stay for one cycle, or `DIVISION_CYCLES` more. `advance` moves them to the second
    stage, where they may wait, and `result` follows that by a cycle.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "a": In(32),  # the first operand
                "b": In(32),  # the second
                "c": In(32),  # the third
                "operation": In(OPERATION),  # to do on them
                "starts": In(1),  # they have just come
                "divides": In(1),  # a division takes a step
                "advance": In(1),  # the second stage takes them
                "later": In(OPERATION),  # the second stage's operation
                "value": Out(32),  # there: a result, an address or a target
                "goes": Out(1),  # there: a branch is taken
                "word": Out(32),  # there: the result, or what to store, in every place that it fits
                "result": Out(32),  # `word`, a cycle later
            }
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        unit, later = self.operation.unit, self.later
        computed, holds = self._alu(m)
        divided = self._divide(m)
        outer, middle = self._multiply(m)
        stage = {
            "value": Mux(unit == Unit.DIVIDE, divided, Mux(unit == Unit.BRANCH, self.c, computed)),
            "goes": (unit == Unit.JUMP) | (unit == Unit.BRANCH) & holds,
            "c": self.c,
            "outer": outer,
            "middle": middle,
        }
        held = {n: Signal(x.shape(), name=f"held_{n}", reset_less=True) for n, x in stage.items()}
        with m.If(self.advance):
            m.d.sync += [held[name].eq(value) for name, value in stage.items()]

        c, dots = held["c"], later.unit == Unit.DOT
        total = held["outer"] + Mux(dots, (held["middle"] + c)[:32], (held["middle"] << 16))
        total = named(m, total[:64], "total")
        with m.Switch(later.unit):
            with m.Case(Unit.MULTIPLY, Unit.DOT):
                m.d.comb += self.word.eq(Mux(later.funct3.any(), total[32:], total[:32]))
            with m.Case(Unit.STORE):
                m.d.comb += self.word.eq(
                    select(later.funct3[:2], [c[:8].replicate(4), c[:16].replicate(2), c])
                )
            with m.Case(Unit.JUMP):
                m.d.comb += self.word.eq(c)
            with m.Default():
                m.d.comb += self.word.eq(held["value"])
        m.d.comb += [
            self.value.eq(held["value"]),
            self.goes.eq(held["goes"]),
            self.result.eq(delayed(m, self.word, name="kept")),
        ]
        return m

    def _alu(self, m: Module) -> tuple[Value, Value]:
        """Returns its result, which is a + b for other units, and whether a branch is taken."""
        a, b, (unit, funct3, alternate) = (
            self.a,
            self.b,
            (self.operation[x] for x in OPERATION.members),
        )
        branches, function = (
            unit == Unit.BRANCH,
            named(m, Mux(unit == Unit.ALU, funct3, 0), "function"),
        )
        subtracts = named(m, branches | alternate | function[1], "subtracts")
        total = named(m, (Cat(1, a) + Cat(subtracts, b ^ subtracts.replicate(32)))[1:], "sum")
        is_unsigned = Mux(branches, funct3[1], funct3[0])
        less = named(m, ~total[32] ^ (~is_unsigned & (a[31] ^ b[31])), "less")
        # One shifter serves both ways, with the bits reversed for the left.
        entering = Cat(Mux(funct3[2], a, a[::-1]), alternate & a[31]).as_signed()
        shifted = named(m, (entering >> b[:5])[:32], "shifted")
        results = [total[:32], shifted[::-1], less, less, a ^ b, shifted, a | b, a & b]
        return select(function, results), Mux(funct3[2], less, a == b) ^ funct3[0]

    def _multiply(self, m: Module) -> tuple[Value, Value]:
        """Returns two sums of two products. Of words, the second weighs 2¹⁶."""
        funct3, dots = self.operation.funct3, self.operation.unit == Unit.DOT
        signs = (funct3[0] ^ funct3[1], funct3[:2] == 1)
        (a_low, a_high), (b_low, b_high) = (
            (Cat(x[:16], 0), Cat(x[16:], x[31] & sign))
            for x, sign in zip((self.a, self.b), signs, strict=True)
        )
        halves = [(a_low, b_low), (a_low, b_high), (a_high, b_low), (a_high, b_high)]
        products = []
        for pair, *octets in zip(halves, split(self.a, 8), split(self.b, 8), strict=True):
            x = Signal(signed(17), name="factor")
            y = Signal(signed(17), name="factor")
            for factor, half, byte in zip((x, y), pair, octets, strict=True):
                m.d.comb += factor.eq(Mux(dots, byte.as_signed(), half.as_signed()))
            products.append(named(m, x * y, "product"))
        low, left, right, high = products
        of_bytes = low[:16].as_signed() + high[:16].as_signed()
        return Mux(dots, of_bytes, Cat(low[:32], high[:32]).as_signed()), (left + right)[
            :34
        ].as_signed()

    def _divide(self, m: Module) -> Value:
        """Divides the magnitudes by long division, a bit a cycle."""
        funct3 = self.operation.funct3
        quotient = Signal(32, reset_less=True)
        rest = Signal(32, reset_less=True)
        a_negative, b_negative = (x[31] & ~funct3[0] for x in (self.a, self.b))
        shifted = Cat(quotient[31], rest)
        minus_b = Cat(self.b, b_negative, b_negative) ^ (~b_negative).replicate(34)
        left = named(m, (Cat(1, shifted) + Cat(~b_negative, minus_b))[1:35], "left")
        with m.If(self.divides & self.starts):
            m.d.sync += [quotient.eq(Mux(a_negative, -self.a, self.a)), rest.eq(C(0))]
        with m.Elif(self.divides):
            m.d.sync += [
                quotient.eq(Cat(~left[33], quotient)),
                rest.eq(Mux(left[33], shifted, left)),
            ]
        magnitude = named(m, Mux(funct3[1], rest, quotient), "magnitude")
        negates = Mux(funct3[1], a_negative, (a_negative ^ b_negative) & self.b.any())
        return Mux(negates, -magnitude, magnitude)[:32]
