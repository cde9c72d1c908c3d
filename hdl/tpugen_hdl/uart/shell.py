"""Joins the core to its RAM and its link, which is all of a board but the clocks and the pins."""

from collections.abc import Mapping

from amaranth import Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec import link
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.link import RamState
from tpugen.spec.registers import PAGE_BYTES
from tpugen_hdl.core import Core
from tpugen_hdl.host.bus import require_narrow_port
from tpugen_hdl.host.rows import RowWriter
from tpugen_hdl.host.sharing import shared_writes
from tpugen_hdl.pipeline import fires
from tpugen_hdl.uart.datagrams import Datagrams, network_port
from tpugen_hdl.uart.link import Link
from tpugen_hdl.uart.memory import BoardMemory, word_port
from tpugen_hdl.uart.ram import SharedRam, latency
from tpugen_hdl.uart.serial import Receiver, Transmitter
from tpugen_hdl.uart.words import ShellWords


def on_chip_speed(ram_bytes: int) -> dict[str, int]:
    return {"ram_bandwidth": 0, "ram_latency": latency(ram_bytes // link.RAM_WORD_BYTES) + 4}


def require_rows_fit(config: Config) -> None:
    if config.cols > link.RAM_WORD_BYTES:
        raise InputError(
            f"a board's RAM is {link.RAM_WORD_BYTES} bytes wide, so cols must be at most "
            f"{link.RAM_WORD_BYTES}, not {config.cols}"
        )
    if config.links:
        raise InputError("the boards have no pins for links; set links=0, or use another host")
    require_narrow_port(config)


class UartShell(wiring.Component):
    """Lets a host reach the core's registers and `ram_bytes` of RAM over a serial line.

    The RAM is on the chip, unless `dram` gives the speed of one outside. With `network`, the same
    requests may also come as datagrams.
    """

    def __init__(
        self,
        config: Config,
        *,
        ram_bytes: int,
        clock_hz: int,
        divisor: int,
        dram: Mapping[str, int] | None = None,
        network: bool = False,
    ) -> None:
        require_rows_fit(config)
        if ram_bytes < PAGE_BYTES or ram_bytes % PAGE_BYTES:
            raise InputError(f"ram_bytes must be a multiple of {PAGE_BYTES}, not {ram_bytes}")
        self.config = config
        self.facts = {
            "version": link.VERSION,
            "ram_bytes": ram_bytes,
            "clock_hz": clock_hz,
            "divisor": divisor,
            **(dram or on_chip_speed(ram_bytes)),
        }
        members = {
            "rx": In(1, init=1),  # the serial line from the host
            "tx": Out(1, init=1),  # and to it
            "working": Out(1),  # high while the core reads memory
            "accepted": Out(1),  # pulses for each good frame
            "rejected": Out(1),  # and for each damaged one
        }
        if dram:
            members["dram"] = Out(word_port(ram_bytes // link.RAM_WORD_BYTES))  # to its controller
            members["dram_state"] = In(RamState)  # whether that has started it
        if network:
            members["network"] = Out(network_port())  # to a UDP port
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.link = host = Link()
        m.submodules.words = words = ShellWords(self.facts)
        m.submodules.memory = memory = BoardMemory(self.facts["ram_bytes"], self.config.cols)
        core = Core(self.config)
        m.submodules.core = ResetInserter(words.resets)(core)
        connect(m, core.host_read, memory.host_read)
        connect(m, self._writes(m, core, words.resets), memory.host_write)
        connect(m, core.weight_read, memory.weight_read)
        connect(m, core.registers, words.registers)
        self._add_lines(m, host)
        self._share_link(m, host.bus, memory.link, words.link)
        if "dram" in self.signature.members:
            connect(m, memory.ram, flipped(self.dram))
            m.d.comb += words.ram_state.eq(self.dram_state)
        else:
            m.submodules.ram = ram = SharedRam(memory.size // link.RAM_WORD_BYTES)
            connect(m, memory.ram, ram.port)
            m.d.comb += words.ram_state.eq(RamState.READY)
        m.d.comb += [
            memory.stop.eq(words.resets),
            words.ram_idle.eq(memory.idle),
            self.accepted.eq(host.accepted),
            self.rejected.eq(host.rejected),
        ]
        m.d.sync += self.working.eq(core.host_read.valid | core.weight_read.valid)
        return m

    def _add_lines(self, m: Module, host: Link) -> None:
        """A reply leaves by the line on which the latest byte came."""
        m.submodules.receiver = receiver = Receiver(self.facts["divisor"])
        m.submodules.transmitter = transmitter = Transmitter(self.facts["divisor"])
        connect(m, receiver.bytes, host.requests)
        m.d.comb += [
            receiver.pin.eq(self.rx),
            self.tx.eq(transmitter.pin),
            transmitter.bytes.valid.eq(host.replies.valid),
            transmitter.bytes.payload.eq(host.replies.payload.byte),
            host.replies.ready.eq(transmitter.bytes.ready),
        ]
        if "network" not in self.signature.members:
            return
        m.submodules.datagrams = datagrams = Datagrams()
        connect(m, datagrams.network, flipped(self.network))
        came_by_network = Signal()
        by_network = Signal()
        mid_reply = Signal()
        with m.If(datagrams.requests.valid):
            m.d.comb += host.requests.valid.eq(1)
            m.d.comb += host.requests.payload.eq(datagrams.requests.payload)
        with m.If(host.requests.valid):
            m.d.sync += came_by_network.eq(datagrams.requests.valid)
        with m.If(fires(host.replies)):
            m.d.sync += mid_reply.eq(~host.replies.payload.last)
        with m.If(~mid_reply & ~host.replies.valid):
            m.d.sync += by_network.eq(came_by_network)
        m.d.comb += datagrams.replies.payload.eq(host.replies.payload)
        with m.If(by_network):
            m.d.comb += [
                transmitter.bytes.valid.eq(0),
                datagrams.replies.valid.eq(host.replies.valid),
                host.replies.ready.eq(datagrams.replies.ready),
            ]

    def _share_link(
        self,
        m: Module,
        bus: wiring.PureInterface,
        ram: wiring.PureInterface,
        words: wiring.PureInterface,
    ) -> None:
        in_ram = (bus.access.payload.address & link.REGISTERS) == 0
        for target, chosen in ((ram, in_ram), (words, ~in_ram)):
            m.d.comb += target.access.valid.eq(bus.access.valid & chosen)
            m.d.comb += target.access.payload.eq(bus.access.payload)
        m.d.comb += [
            bus.access.ready.eq(Mux(in_ram, ram.access.ready, words.access.ready)),
            bus.answer.valid.eq(ram.answer.valid | words.answer.valid),
            bus.answer.payload.eq(Mux(in_ram, ram.answer.payload, words.answer.payload)),
        ]

    def _writes(self, m: Module, core: Core, reset: Value) -> wiring.PureInterface:
        if not self.config.sparse:
            return core.host_write
        inner, cols = Module(), self.config.cols
        inner.submodules.rows = rows = RowWriter(cols, link.row_pitch(cols), link.RAM_WORD_BYTES)
        connect(inner, core.weight_write, rows.rows)
        bus = shared_writes(inner, core.host_write, rows.bus)
        m.submodules.writes = ResetInserter(reset)(inner)
        return bus
