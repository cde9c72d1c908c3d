"""Holds the core's registers and the shell's own words, which the link reaches beside the RAM."""

from collections.abc import Mapping

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import link, registers
from tpugen.spec.link import Queued, RamState
from tpugen.spec.registers import Command, Event
from tpugen_hdl.host.bus import register_bus
from tpugen_hdl.pipeline import delayed, fires, select
from tpugen_hdl.uart.link import link_bus

_RESET_CYCLES = 7  # in which the memory comes to know of every request that it has made


class ShellWords(wiring.Component):
    """Holds the shell's words, and starts a queued run as soon as the one before is done."""

    def __init__(self, facts: Mapping[str, int]) -> None:
        self._facts = facts
        super().__init__(
            {
                "link": In(link_bus()),  # the host's accesses from `link.REGISTERS` up
                "registers": In(register_bus()),  # to the core
                "ram_state": In(RamState),  # for the host to read
                "ram_idle": In(1),  # the RAM owes no answer
                "resets": Out(1),  # the core, for as long as an old answer could reach it
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, access = self.registers, self.link.access.payload
        in_shell, number = (access.address & link.SHELL) == link.SHELL, access.address[2:5]
        taken, starting = fires(self.link.access), Signal(2, name="starting")
        m.d.comb += self.link.access.ready.eq(~starting.any() & ~self.resets)

        # While nobody uses the registers' bus, it reads the events.
        m.d.sync += [bus.address.eq(registers.EVENTS.offset), bus.write_data.eq(access.data)]
        m.d.sync += bus.write.eq(taken & access.write & ~in_shell)
        with m.If(taken):
            m.d.sync += bus.address.eq(Cat(C(0, 2), access.address[2:]))
        events = Signal(len(Event))
        with m.If(delayed(m, bus.address == registers.EVENTS.offset, name="watching")):
            m.d.sync += events.eq(bus.read_data)

        written = {
            name: delayed(m, taken & access.write & in_shell & (number == n), name=name, reset=True)
            for n, name in enumerate(link.SHELL_WORDS)
            if name in ("version", "queued")
        }
        self._reset(m, written["version"])
        queued = self._queue(m, written["queued"], events, starting)

        words = {**self._facts, "ram_state": self.ram_state, "queued": queued}
        own = select(number, [Value.cast(words[name]) for name in link.SHELL_WORDS])
        reads = delayed(m, taken & ~access.write, 2, name="reads", reset=True)
        m.d.sync += [
            self.link.answer.valid.eq(reads),
            self.link.answer.payload.eq(Mux(in_shell, own, bus.read_data)),
        ]
        return m

    def _reset(self, m: Module, asked: Value) -> None:
        wait = Signal(_RESET_CYCLES)
        m.d.sync += wait.eq(Mux(asked, -1, wait >> 1))
        m.d.sync += self.resets.eq(asked | wait[0] | (self.resets & ~self.ram_idle))

    def _queue(self, m: Module, asked: Value, events: Value, starting: Signal) -> Value:
        """Returns a `Queued`. A start is two writes, in the cycles that `starting` marks."""
        bus, page_bits = self.registers, registers.PAGE_BYTES.bit_length() - 1
        page = Signal(32 - page_bits, reset_less=True)
        waits = Signal()
        is_due = waits & (events & Event.DONE).any()
        m.d.sync += starting.eq(Cat(is_due, starting[0]))
        with m.If(is_due | self.resets):
            m.d.sync += waits.eq(0)
        with m.Elif(asked):
            m.d.sync += [waits.eq(1), page.eq(bus.write_data[page_bits:])]
        writes = (registers.WINDOW_LOW, page << page_bits), (registers.COMMAND, Command.START)
        for now, (register, value) in zip(starting, writes, strict=True):
            with m.If(now):
                m.d.sync += [bus.address.eq(register.offset), bus.write_data.eq(value)]
                m.d.sync += bus.write.eq(1)
        stuck = Mux((events & Event.FAULT).any(), Queued.STUCK, Queued.WAITING)
        return Mux(waits, stuck, Queued.NOTHING)
