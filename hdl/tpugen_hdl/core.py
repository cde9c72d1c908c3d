"""Describes the whole TPU, without a host shell."""

import functools
import operator

from amaranth import ClockDomain, ClockSignal, DomainRenamer, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import Out, connect, flipped

from tpugen.spec import cmem, depths, registers
from tpugen.spec.config import Config
from tpugen_hdl.cmem.junction import users_of
from tpugen_hdl.cmem.memory import Cmem
from tpugen_hdl.control.registers import RegisterFile
from tpugen_hdl.engine import Engine, probe_layout, weight_tag_bits
from tpugen_hdl.host.bus import HOST_ADDRESS_BITS, read_bus, register_bus, write_bus
from tpugen_hdl.host.ports import ReadPort, WritePort
from tpugen_hdl.links.node import Node
from tpugen_hdl.links.packets import link_members
from tpugen_hdl.pipeline import delayed, fires, named


class Core(wiring.Component):
    """Runs programs, behind its registers and its ports to host memory and weight memory.

    The engine is held in reset between runs, so each starts from the same state whatever ended the
    last. The ports are not, so that they can finish the bursts that it left behind.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        members = {
            "registers": Out(register_bus()),  # through which the driver starts and watches a run
            "irq": Out(1),  # high while an enabled event is pending
            # The program and its inputs, by byte address.
            "host_read": Out(read_bus(HOST_ADDRESS_BITS, config.host_port_bytes)),
            "host_write": Out(write_bus(config.host_port_bytes)),  # its results, likewise
            "weight_read": Out(read_bus(32, config.cols)),  # weights and tables, by row
            "probe": Out(probe_layout(config)),  # what the units are doing, for a timeline
        }
        if config.sparse:
            members["weight_write"] = Out(write_bus(config.cols, 32))  # SCATTER's rows
        super().__init__(members | link_members(config))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # The same clock, with a reset that comes straight from one register, as it goes everywhere.
        stopped = Signal(init=1)
        m.domains.run = run = ClockDomain(local=True)
        m.d.comb += [run.clk.eq(ClockSignal()), run.rst.eq(stopped)]
        engine = Engine(self.config)
        m.submodules.engine = DomainRenamer("run")(engine)
        m.submodules.register_file = register_file = RegisterFile(self.config)
        m.d.sync += stopped.eq(~register_file.running)

        ports_idle = self._add_ports(m, engine, register_file)
        if self.config.cmem_bytes:
            self._add_cmem(m, engine, register_file)
        if self.config.links:
            self._add_node(m, engine, register_file)
        else:
            connect(m, register_file.bus, flipped(self.registers))
        self._feed_counters(m, engine, register_file)
        m.d.comb += [
            engine.grant.eq(register_file.grant),
            engine.ports_idle.eq(ports_idle),
            register_file.status.eq(engine.status),
            register_file.ports_idle.eq(ports_idle),
            self.irq.eq(register_file.irq),
            self.probe.eq(engine.probe),
        ]
        return m

    def _add_ports(self, m: Module, engine: Engine, register_file: RegisterFile) -> Value:
        """Puts a port between the engine and each bus, and returns whether all of them are idle."""
        config, tag_bits = self.config, weight_tag_bits(self.config)
        ports: dict[str, wiring.Component] = {
            "host_read": ReadPort(HOST_ADDRESS_BITS, config.host_port_bytes, depths.HOST_READS),
            "host_write": WritePort(config.host_port_bytes),
            "weight_read": ReadPort(32, config.cols, depths.weight_reads(config), tag_bits),
        }
        if config.sparse:
            ports["weight_write"] = WritePort(config.cols, 32)
        for name, port in ports.items():
            m.submodules[f"{name}_port"] = port
            connect(m, getattr(engine, name), port.inner)
            connect(m, port.bus, flipped(getattr(self, name)))
            m.d.comb += port.running.eq(register_file.running)
        m.d.comb += [ports[n].base.eq(register_file.window) for n in ("host_read", "host_write")]
        idle = functools.reduce(operator.and_, (port.idle for port in ports.values()))
        return delayed(m, idle, name="ports_idle")

    def _feed_counters(self, m: Module, engine: Engine, register_file: RegisterFile) -> None:
        config, gains = self.config, register_file.increments
        written = named(m, fires(self.host_write), "beat_written")
        m.d.comb += [gains[n].eq(engine.activity[n]) for n in engine.activity.shape().members]
        m.d.comb += [
            gains.host_read_bytes.eq(Mux(engine.host_read.beat.valid, config.host_port_bytes, 0)),
            gains.host_write_bytes.eq(Mux(written, config.host_port_bytes, 0)),
            gains.weight_bytes.eq(Mux(engine.weight_read.beat.valid, config.cols, 0)),
        ]
        if config.vector:
            m.d.comb += register_file.vector_active.eq(engine.vector_active)
        if config.sparse:
            m.d.comb += [
                register_file.rows_fetched.eq(engine.rows_fetched),
                register_file.weight_write_bytes.eq(Mux(fires(self.weight_write), config.cols, 0)),
            ]

    def _add_cmem(self, m: Module, engine: Engine, register_file: RegisterFile) -> None:
        """It is awake between runs too, as the chip's other core may be using it."""
        config, bus = self.config, self.registers
        sizes = config.cmem_bytes, cmem.word_bytes(config), len(users_of(config))
        m.submodules.cmem = memory = Cmem(*sizes, has_sibling=bool(config.links))
        for name, port in zip(users_of(config), memory.users, strict=True):
            connect(m, getattr(engine.cmem, name), port)
        if config.links:
            connect(m, memory.sibling, flipped(self.links.sibling))
        with m.If(bus.write & (bus.address == registers.COMMAND.offset) & ~register_file.running):
            m.d.sync += engine.warm.eq((bus.write_data & registers.WARM).any())
        m.d.comb += [
            register_file.cmem_read_bytes.eq(engine.cmem.read_bytes),
            register_file.cmem_write_bytes.eq(engine.cmem.write_bytes),
        ]

    def _add_node(self, m: Module, engine: Engine, register_file: RegisterFile) -> None:
        m.submodules.node = node = Node(self.config.links, self.config.link_bytes)
        connect(m, node.links.tx, flipped(self.links.tx))
        connect(m, flipped(self.links.rx), node.links.rx)
        first_row = Signal.like(node.first_row, name="first_row")
        with m.If(~register_file.running):
            m.d.sync += first_row.eq(node.first_row)
        for name in ("weight_read", "weight_write")[: 1 + self.config.sparse]:
            m.d.comb += m.submodules[f"{name}_port"].base.eq(first_row)
        connect(m, engine.network, node.network)
        for bus in (register_file.bus, node.registers):
            pins = ("address", "write", "write_data")
            m.d.comb += [getattr(bus, pin).eq(getattr(self.registers, pin)) for pin in pins]
        m.d.comb += [
            self.registers.read_data.eq(register_file.bus.read_data | node.registers.read_data),
            register_file.sent_bytes.eq(engine.sent_bytes),
            register_file.link_retries.eq(node.retries),
        ]
