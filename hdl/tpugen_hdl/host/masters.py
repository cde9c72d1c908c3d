"""Fits the core's ports to the width and number of those of the AXI and Wishbone shells."""

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import Out, connect, flipped

from tpugen.spec.config import Config
from tpugen.spec.depths import BURST_BEATS
from tpugen.spec.errors import InputError
from tpugen_hdl.host.attached import AttachedCore
from tpugen_hdl.host.bus import LONGEST_BURST, register_bus, stalling_read_bus, write_bus
from tpugen_hdl.host.sharing import SharedBusReads, shared_writes
from tpugen_hdl.host.widths import ReadFitter, WriteFitter
from tpugen_hdl.links.packets import link_members

_WIDEST_BYTES = 128  # that AXI allows


def master_widths(config: Config) -> dict[str, int]:
    """Returns the bytes in a word of each master, by its name."""
    host = config.bus_bits // 8 or config.host_port_bytes
    if BURST_BEATS * config.host_port_bytes > LONGEST_BURST * host:
        raise InputError(
            f"a burst of the {config.host_port_bytes}-byte host port would pass {LONGEST_BURST} "
            f"beats of {config.bus_bits} bits; raise bus_bits, or lower host_port_bytes"
        )
    if config.shared_port:
        return {"memory": host}
    return {
        "host": host,
        "weights": config.bus_bits // 8 or min(config.weight_pitch, _WIDEST_BYTES),
    }


class MasteringCore(wiring.Component):
    """Each master has a side that reads and, if it needs one, a side that writes."""

    def __init__(self, config: Config) -> None:
        self.config, self.widths = config, master_widths(config)
        members = {
            "registers": Out(register_bus()),  # the core's and the shell's
            "irq": Out(1),  # high while an enabled event is pending
        }
        for name, width in self.widths.items():
            members[f"{name}_read"] = Out(stalling_read_bus(width))  # by byte address
            if name != "weights" or config.sparse:
                writes = write_bus(width, most_beats=LONGEST_BURST)
                members[f"{name}_write"] = Out(writes)  # likewise
        super().__init__(members | link_members(config))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, widths = self.config, list(self.widths.values())
        m.submodules.attached = core = AttachedCore(config, min(config.weight_pitch, widths[-1]))
        connect(m, core.registers, flipped(self.registers))
        m.d.comb += self.irq.eq(core.irq)
        if config.links:
            connect(m, core.links, flipped(self.links))

        reads, writes = [], []
        for name, width in (("host", widths[0]), ("weight", widths[-1])):
            port = getattr(core, f"{name}_read")
            m.submodules[f"{name}_reader"] = reader = ReadFitter(len(port.data) // 8, width)
            connect(m, port, reader.port)
            reads.append(reader.bus)
            if port := getattr(core, f"{name}_write", None):
                m.submodules[f"{name}_writer"] = writer = WriteFitter(port.signature, width)
                connect(m, port, writer.port)
                writes.append(writer.bus)
        if config.shared_port:
            m.submodules.shared_reads = shared = SharedBusReads(widths[0])
            for bus, user in zip(reads, shared.users, strict=True):
                connect(m, bus, user)
            reads, writes = [shared.bus], [shared_writes(m, *writes)] if config.sparse else writes
        for side, buses in (("read", reads), ("write", writes)):
            for name, bus in zip(self.widths, buses, strict=False):
                connect(m, bus, flipped(getattr(self, f"{name}_{side}")))
        return m
