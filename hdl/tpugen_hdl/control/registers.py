"""Describes the registers, which start and stop a run, and hold its events and counters."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from amaranth import Cat, Elaboratable, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa, latencies, registers
from tpugen.spec.config import Config
from tpugen.spec.faults import Cause
from tpugen.spec.registers import Command, Event, Register
from tpugen_hdl.control.sequencer import GRANT, STATUS
from tpugen_hdl.host.bus import HOST_ADDRESS_BITS, register_bus
from tpugen_hdl.pipeline import delayed, named, one_of

# What each counter gains in this cycle. The register file works out `cycles` and `other` itself.
INCREMENTS = data.StructLayout(
    dict.fromkeys(("array_active", "weight_stall", "weight_shift"), 1)
    | {"macs": 17, "host_read_bytes": 7, "host_write_bytes": 7, "weight_bytes": 9}
)
GAIN_BITS = 10  # of an optional counter, which has a port of its own


class Counter(NamedTuple):
    name: str
    halves: tuple[Register, Register]
    gain: Value


class RunRegisters(wiring.Component):
    """`running` rises on START and falls on a halt, a fault or ABORT.

    The DONE or FAULT event follows once `ports_idle`: by then every result is in host memory, and
    no transfer can land later. RESET waits in the same way, raises no event, and clears everything.
    """

    def __init__(
        self,
        identity: tuple[int, int],
        parameters: Mapping[Register, int],
        gains: Mapping[str, wiring.Member],
        offset_bits: int = 32,
    ) -> None:
        """`identity` is the value of ID and of ISA_VERSION. `gains` are the counters' ports."""
        self._identity, self._parameters, self._offset_bits = identity, parameters, offset_bits
        super().__init__(
            {
                "bus": Out(register_bus()),  # the host's reads and writes
                "irq": Out(1),  # an event that is enabled has been raised
                "running": Out(1),  # the engine may work; it is in reset otherwise
                "window": Out(HOST_ADDRESS_BITS),  # the host address of the DMA window
                "grant": Out(GRANT),  # the program, and the memory that it may use
                "status": In(STATUS),  # how far the run is, and how it ended
                "ports_idle": In(1),  # no memory owes an answer
                **gains,
            }
        )

    def gains_of_counters(self) -> Iterator[Counter]:
        raise NotImplementedError

    def elaborate(self, platform: object) -> Elaboratable:
        m = Module()
        busy = Signal()
        starts = Signal()
        resetting = Signal()
        values = {
            **dict(zip((registers.ID, registers.ISA_VERSION), self._identity, strict=True)),
            registers.BUSY: busy | resetting,
            **self._parameters,
            **self._settings(m, busy),
            **self._run(m, busy, starts, resetting),
            **self._counters(m, busy, starts),
        }
        read_data = Signal(32, reset_less=True)  # so that a soft reset spoils no read
        cases = [(self.bus.address == r.offset, Value.cast(value)) for r, value in values.items()]
        m.d.sync += read_data.eq(one_of(cases))
        enabled = values[registers.EVENTS] & values[registers.EVENT_ENABLE]
        m.d.comb += [self.bus.read_data.eq(read_data), self.irq.eq(enabled.any())]
        return ResetInserter(delayed(m, resetting & ~busy, name="clears", reset=True))(m)

    def _written(self, m: Module, register: Register) -> Value:
        hit = self.bus.write & (self.bus.address == register.offset)
        return named(m, hit, f"writes_{register.name.lower()}")

    def _settings(self, m: Module, busy: Value) -> dict[Register, Value]:
        values = {}
        for register in (*registers.SETUP, registers.EVENT_ENABLE):
            bits = self._offset_bits if register in registers.OFFSETS else 32
            stored = Signal(min(bits + 1, 32), name=register.name.lower())
            locked = busy if register in registers.SETUP else Value.cast(0)
            with m.If(self._written(m, register) & ~locked):
                m.d.sync += stored.eq(self.bus.write_data[:bits])
                if bits < 32:
                    with m.If(self.bus.write_data[bits:].any()):
                        m.d.sync += stored.eq(1 << bits)
            values[register] = stored & register.mask
            if register.name.lower() in GRANT.members:
                m.d.comb += self.grant[register.name.lower()].eq(values[register])
        m.d.comb += self.window.eq(Cat(values[registers.WINDOW_LOW], values[registers.WINDOW_HIGH]))
        return values

    def _run(
        self, m: Module, busy: Signal, starts: Signal, resetting: Signal
    ) -> dict[Register, Value]:
        status = self.status
        cause = Signal(Cause)
        events = Signal(len(Event))
        raised = Signal(len(Event))
        index = Signal(isa.INDEX_BITS)
        dispatched = Signal(isa.INDEX_BITS)
        command = Mux(self._written(m, registers.COMMAND), self.bus.write_data[: len(Command)], 0)
        command = named(m, command, "command")

        # The engine is reset only a cycle or two after `running` falls, so a run cannot end sooner.
        engine_reset = ~delayed(m, self.running, latencies.ENGINE_RESET, name="ran", reset=True)
        with m.If(command & Command.RESET):
            m.d.sync += resetting.eq(1)
        with m.If(~busy):
            with m.If((command == Command.START) & ~resetting):
                m.d.sync += [busy.eq(1), self.running.eq(1), cause.eq(Cause.NONE), index.eq(0)]
                m.d.comb += starts.eq(1)
        with m.Elif(self.running):
            m.d.sync += dispatched.eq(status.dispatched)
            m.d.comb += raised.eq(Mux(status.mark, Event.MARK, 0))
            with m.If(status.cause != Cause.NONE):
                m.d.sync += [self.running.eq(0), cause.eq(status.cause)]
                m.d.sync += index.eq(status.fault_index)
            with m.Elif(status.halt):
                m.d.sync += self.running.eq(0)
            with m.Elif(command & (Command.ABORT | Command.RESET)):
                m.d.sync += [self.running.eq(0), cause.eq(Cause.ABORTED)]
                m.d.sync += index.eq(status.dispatched)
        with m.Elif(self.ports_idle & engine_reset):
            m.d.sync += busy.eq(0)
            m.d.comb += raised.eq(Mux(cause == Cause.NONE, Event.DONE, Event.FAULT))

        cleared = Mux(self._written(m, registers.EVENTS), self.bus.write_data, 0)
        m.d.sync += events.eq(Mux(starts | resetting, 0, events & ~cleared | raised))
        return {
            registers.EVENTS: events,
            registers.FAULT_CAUSE: cause,
            registers.FAULT_INDEX: index,
            registers.DISPATCHED: dispatched,
        }

    def _counters(self, m: Module, busy: Value, starts: Value) -> dict[Register, Value]:
        restart = Signal(init=1)  # also their reset, so that one register drives all their bits
        m.d.sync += restart.eq(starts)
        values: dict[Register, Value] = {}
        for name, (low, high), gained in self.gains_of_counters():
            count = Signal(registers.COUNTER_BITS, name=name, reset_less=True)
            gain = Mux(busy, gained, 0)
            m.d.sync += count.eq(Mux(restart, 0, count + delayed(m, gain, name=f"{name}_gain")))
            values |= {low: count[:32], high: count[32:]}
        return values


class RegisterFile(RunRegisters):
    # With no docstring of its own, its Verilog gets that of its base.

    def __init__(self, config: Config) -> None:
        self.config = config
        parameters = {registers.CONFIG[name]: n for name, n in config.core.items() if n}
        gains = {"increments": In(INCREMENTS)}  # what the counters gain in this cycle
        # And the same for each optional counter.
        gains |= {name: In(GAIN_BITS) for name in registers.optional_counters(config)}
        super().__init__((registers.MAGIC, isa.VERSION), parameters, gains, config.offset_bits)

    def gains_of_counters(self) -> Iterator[Counter]:
        gains = {name: self.increments[name] for name in INCREMENTS.members}
        gains["other"] = ~(gains["array_active"] | gains["weight_stall"] | gains["weight_shift"])
        gains["cycles"] = Value.cast(1)
        gains |= {name: getattr(self, name) for name in registers.optional_counters(self.config)}
        present = registers.counters_of(self.config)
        return (Counter(name, halves, gains[name]) for name, halves in present.items())
