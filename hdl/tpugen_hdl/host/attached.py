"""Holds what the bus shells share."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import Out, connect, flipped

from tpugen.spec import registers
from tpugen.spec.config import Config
from tpugen.spec.depths import BURST_BEATS
from tpugen_hdl.core import Core
from tpugen_hdl.host.bus import HOST_ADDRESS_BITS, read_bus, register_bus, write_bus
from tpugen_hdl.host.rows import RowReader, RowWriter
from tpugen_hdl.links.packets import link_members


class AttachedCore(wiring.Component):
    """Adds the shell's registers to the core, and puts its weights at a byte address."""

    def __init__(self, config: Config, weight_word_bytes: int) -> None:
        self.config, self.weight_word_bytes = config, weight_word_bytes
        self._row_beats = max(config.weight_pitch // weight_word_bytes, BURST_BEATS)
        members = {
            "registers": Out(register_bus()),  # the core's and the shell's
            "irq": Out(1),  # high while an enabled event is pending
            "read_timeout": Out(32),  # the register of that name
            # The program and its inputs.
            "host_read": Out(read_bus(HOST_ADDRESS_BITS, config.host_port_bytes)),
            "host_write": Out(write_bus(config.host_port_bytes)),  # results
            "weight_read": Out(read_bus(HOST_ADDRESS_BITS, weight_word_bytes)),  # by byte address
        }
        if config.sparse:
            rows = write_bus(weight_word_bytes, most_beats=self._row_beats)
            members["weight_write"] = Out(rows)  # SCATTER's, likewise
        super().__init__(members | link_members(config))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.core = core = Core(self.config)
        sizes = self.config.cols, self.config.weight_pitch, self.weight_word_bytes
        m.submodules.rows = rows = RowReader(*sizes)
        connect(m, core.host_read, flipped(self.host_read))
        connect(m, core.host_write, flipped(self.host_write))
        connect(m, core.weight_read, rows.rows)
        connect(m, rows.bus, flipped(self.weight_read))
        if self.config.sparse:
            m.submodules.row_writer = writer = RowWriter(*sizes, most_beats=self._row_beats)
            connect(m, core.weight_write, writer.rows)
            connect(m, writer.bus, flipped(self.weight_write))
            m.d.comb += writer.base.eq(rows.base)
        if self.config.links:
            connect(m, core.links, flipped(self.links))
        self._add_registers(m, core, rows)
        return m

    def _add_registers(self, m: Module, core: Core, rows: RowReader) -> None:
        """The core reads as zero at the shell's addresses, and the shell at the core's."""
        bus, values, read_data = self.registers, {}, Signal(32)
        m.d.sync += read_data.eq(0)
        for register in registers.SHELL:
            values[register] = stored = Signal(32, init=register.init, name=register.name.lower())
            with m.If(bus.address == register.offset):
                m.d.sync += read_data.eq(stored)
                m.d.sync += stored.eq(Mux(bus.write, bus.write_data & register.mask, stored))
        m.d.comb += [
            core.registers.address.eq(bus.address),
            core.registers.write.eq(bus.write),
            core.registers.write_data.eq(bus.write_data),
            bus.read_data.eq(core.registers.read_data | read_data),
            rows.base.eq(Cat(values[registers.WEIGHTS_LOW], values[registers.WEIGHTS_HIGH])),
            self.read_timeout.eq(values[registers.READ_TIMEOUT]),
            self.irq.eq(core.irq),
        ]
