"""Gathers each instruction's operands from the register file's banks."""

from typing import NamedTuple

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.pipeline import delayed, fires, flow, named, ring, tally
from tpugen_simt.rtl.common import (
    Table,
    chosen_by,
    copy,
    each_lane,
    first_from,
    number_of,
    only,
    register_layout,
)
from tpugen_simt.rtl.decoder import OPERANDS
from tpugen_simt.rtl.registers import BANK_BITS, bank_of
from tpugen_simt.rtl.scheduler import issued_layout
from tpugen_simt.spec import COLLECTORS, SimtConfig


def collected_layout(config: SimtConfig) -> data.StructLayout:
    operands = data.ArrayLayout(each_lane(config), OPERANDS)
    return data.StructLayout(issued_layout(config).members | {"operands": operands})


class _Grant(NamedTuple):
    collector: Value  # a bit for each
    bank: Value
    is_kept_out: Value  # some want the bus, but none can have its bank


class OperandCollectors(wiring.Component):
    """Each of a, b and c has a bus from the banks, and takes its oldest request whose bank is free.

    Instructions leave in order, so none can overwrite a register that an earlier one has to read.
    """

    def __init__(self, config: SimtConfig) -> None:
        self.config = config
        super().__init__(
            {
                "issued": In(flow(issued_layout(config))),  # the scheduler knows that one is free
                "reads": Out(flow(register_layout(config))).array(OPERANDS),  # by bus
                "words": In(each_lane(config)).array(OPERANDS),  # a cycle later
                "collected": Out(stream.Signature(collected_layout(config))),  # the oldest
                "conflict": Out(1),  # a bus is idle, as every bank that it needs is taken
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, issued, out = self.config, self.issued, self.collected
        tail = ring(m, COLLECTORS, issued.valid, "tail")
        head = ring(m, COLLECTORS, fires(out), "head")
        instructions = Table(m, issued_layout(config), COLLECTORS, "oldest")
        instructions.write(tail, issued.payload, issued.valid)
        oldest, grants, missing = instructions.read(head), list[_Grant](), []

        for bus, name in enumerate("abc"):
            source = issued.payload.sources[bus]
            enters = named(m, only(tail, COLLECTORS, issued.valid & source.any()), f"{name}_enters")
            grants.append(
                self._arbitrate(m, name, enters, bank_of(issued.payload.warp, source), head, grants)
            )
            granted = delayed(m, grants[-1].collector, name=f"{name}_granted", reset=True)
            registers = Table(m, register_layout(config), COLLECTORS, f"{name}_register")
            registers.write(tail, Cat(issued.payload.warp, source), issued.valid)
            m.d.comb += self.reads[bus].valid.eq(granted.any())
            m.d.comb += self.reads[bus].payload.eq(registers.read(number_of(granted)))

            lands = delayed(m, granted, name=f"{name}_lands", reset=True)
            held = Table(m, each_lane(config), COLLECTORS, f"{name}_held")
            held.write(number_of(lands), self.words[bus], lands.any())
            lacking = Signal(COLLECTORS, name=f"{name}_lacking")
            m.d.sync += lacking.eq(lacking & ~lands | enters)
            missing.append(lacking.bit_select(head, 1))
            for lane, word in enumerate(held.read(head)):
                other = (Mux(oldest.numbers_lanes, lane, 0), oldest.b, oldest.c)[bus]
                operand = Mux(oldest.sources[bus].any(), word, other)
                m.d.comb += out.payload.operands[bus][lane].eq(operand)

        count = tally(m, COLLECTORS, up=issued.valid, down=fires(out), name="count")
        m.d.comb += [
            *copy(out.payload, oldest),
            out.valid.eq(count.any() & ~Cat(missing).any()),
            self.conflict.eq(Cat(grant.is_kept_out for grant in grants).any()),
        ]
        return m

    def _arbitrate(
        self, m: Module, name: str, enters: Value, bank: Value, head: Value, before: list[_Grant]
    ) -> _Grant:
        """Chooses a user for one bus, after those `before` it.

        The collector that `enters` needs that `bank`.
        """
        banks = Signal(
            data.ArrayLayout(BANK_BITS, COLLECTORS), name=f"{name}_banks", reset_less=True
        )
        for each, is_new in zip(banks, enters, strict=True):
            with m.If(is_new):
                m.d.sync += each.eq(bank)
        wanting = Signal(COLLECTORS, name=f"{name}_wanting")
        taken = Cat(
            Cat(x.collector.any() & (x.bank == each) for x in before).any() for each in banks
        )
        chosen = first_from(m, wanting & ~taken, head, f"{name}_chosen")
        m.d.sync += wanting.eq(wanting & ~chosen | enters)
        its_bank = named(m, chosen_by(chosen, banks), f"{name}_bank")
        return _Grant(chosen, its_bank, wanting.any() & ~chosen.any())
