"""Describes the whole SIMT core, behind the same registers and host port as the TPU."""

import dataclasses
from collections.abc import Iterator

from amaranth import Cat, ClockDomain, ClockSignal, DomainRenamer, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec.depths import HOST_READS
from tpugen.spec.names import DEFAULT_NAME, require_name
from tpugen_hdl.control.registers import Counter, RunRegisters
from tpugen_hdl.generator import headed
from tpugen_hdl.host.bus import HOST_ADDRESS_BITS, read_bus, register_bus, write_bus
from tpugen_hdl.host.ports import ReadPort, WritePort
from tpugen_hdl.pipeline import delayed
from tpugen_simt import spec
from tpugen_simt.rtl.engine import GAINS, Engine
from tpugen_simt.spec import SimtConfig


class SimtRegisters(RunRegisters):
    """Adds this core's counters to the TPU's registers for starting and stopping a run."""

    def __init__(self, config: SimtConfig) -> None:
        parameters = {register: getattr(config, name) for name, register in spec.PARAMETERS.items()}
        gains = {"gains": In(GAINS)}  # what the counters gain in this cycle
        super().__init__((spec.MAGIC, spec.VERSION), parameters, gains)

    def gains_of_counters(self) -> Iterator[Counter]:
        gains = {name: self.gains[name] for name in GAINS.members}
        explained = Cat(gains[name][0] for name in ("issued", "unit_stall", "scoreboard_stall"))
        gains |= {"cycles": Value.cast(1), "other": ~explained.any()}
        return (Counter(name, halves, gains[name]) for name, halves in spec.COUNTERS.items())


class SimtCore(wiring.Component):
    """Runs one block of threads: warps of RV32IM lanes in lockstep, with a dot product of int8.

    As in the TPU, the engine is held in reset between runs, and the ports are not.
    """

    def __init__(self, config: SimtConfig) -> None:
        self.config = config
        super().__init__(
            {
                "registers": Out(register_bus()),  # through which the driver starts a run
                "irq": Out(1),  # high while an enabled event is pending
                "host_read": Out(read_bus(HOST_ADDRESS_BITS, config.port_bytes)),  # code and loads
                "host_write": Out(write_bus(config.port_bytes)),  # stores
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        width = self.config.port_bytes
        stopped = Signal(init=1)
        m.domains.run = run = ClockDomain(local=True)
        engine = Engine(self.config)
        m.submodules.engine = DomainRenamer("run")(engine)
        m.submodules.register_file = control = SimtRegisters(self.config)
        m.submodules.read_port = read = ReadPort(HOST_ADDRESS_BITS, width, HOST_READS)
        m.submodules.write_port = write = WritePort(width)
        connect(m, control.bus, flipped(self.registers))
        for port, inner, bus in (
            (read, engine.host_read, self.host_read),
            (write, engine.host_write, self.host_write),
        ):
            connect(m, inner, port.inner)
            connect(m, port.bus, flipped(bus))
            m.d.comb += [port.running.eq(control.running), port.base.eq(control.window)]
        m.d.sync += stopped.eq(~control.running)
        m.d.comb += [
            run.clk.eq(ClockSignal()),
            run.rst.eq(stopped),
            engine.grant.eq(control.grant),
            control.status.eq(engine.status),
            control.gains.eq(engine.gains),
            control.ports_idle.eq(delayed(m, read.idle & write.idle, name="ports_idle")),
            self.irq.eq(control.irq),
        ]
        return m


def generate(config: SimtConfig, *, name: str = DEFAULT_NAME) -> str:
    """Returns one file, whose top module is `name`_top."""
    require_name(name)
    return headed(SimtCore(config), dataclasses.asdict(config), name)
