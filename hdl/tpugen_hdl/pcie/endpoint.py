"""Puts the core at PCIe's transaction layer, whatever the hard block."""

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec.config import Config
from tpugen.spec.isa import WORD_BYTES
from tpugen.spec.registers import EVENTS
from tpugen_hdl.host.attached import AttachedCore
from tpugen_hdl.host.bus import require_narrow_port
from tpugen_hdl.host.sharing import shared_writes
from tpugen_hdl.links.packets import link_members
from tpugen_hdl.pcie.completer import Completer
from tpugen_hdl.pcie.reads import Reads
from tpugen_hdl.pcie.receiver import Receiver
from tpugen_hdl.pcie.tlp import sender_signature, tlp_stream
from tpugen_hdl.pcie.transmitter import Transmitter
from tpugen_hdl.pcie.writes import Writes
from tpugen_hdl.pipeline import fires

# These come from configuration space, and are encoded as they are there.
SETTINGS = {
    "id": Out(16),  # this function's bus, device and function numbers
    "bus_master_enable": Out(1),  # it may make requests of its own
    "max_payload": Out(3),  # a write has at most 128 << this many bytes
    "max_read_request": Out(3),  # and a read, likewise
    "msi_enable": Out(1),  # it may interrupt
}
# Each pulses once for a TLP.
_ERRORS = wiring.Signature(
    {
        "unsupported_request": Out(1),  # it answered a request so
        "completer_abort": Out(1),  # it refused or dropped an access that was not of one register
        "poisoned": Out(1),  # a write or a completion came so
        "unexpected_completion": Out(1),  # one came that no read was waiting for
        "completion_timeout": Out(1),  # it gave up on a read
    }
)


def common_members(config: Config) -> dict[str, wiring.Member]:
    """Returns the members that every PCIe shell has."""
    require_narrow_port(config)
    return {
        "err": Out(_ERRORS),  # for Device Status, and error messages
        "transactions_pending": Out(1),  # a read is unanswered; Device Status has this bit
    } | link_members(config)


class Endpoint(wiring.Component):
    """The registers are in BAR0, and the window and the weights in host memory.

    It asks for an interrupt as `irq` rises, and again if a write to EVENTS leaves it high.
    """

    def __init__(self, config: Config, *, long_headers: bool = False) -> None:
        self.config, self.long_headers = config, long_headers
        super().__init__(
            {
                "rx": In(tlp_stream()),  # TLPs from the hard block
                "rx_spoiled": In(1),  # with a last beat: take that TLP as poisoned
                "np_ok": Out(1),  # it may pass on requests that need a reply
                "tx": Out(tlp_stream()),  # TLPs to the hard block
                "cfg": In(wiring.Signature(SETTINGS)),  # what the host has set
                "interrupt": Out(stream.Signature(0)),  # it may be withdrawn before it is taken
                "message": In(sender_signature()),  # for a shell that sends its interrupts itself
            }
            | common_members(config)
        )

    def place(self, m: Module, shell: wiring.Component) -> None:
        """Puts it in a shell, and joins their common members."""
        m.submodules.endpoint = self
        m.d.comb += shell.transactions_pending.eq(self.transactions_pending)
        for name in ("err", *["links"] * bool(self.config.links)):
            connect(m, getattr(self, name), flipped(getattr(shell, name)))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.attached = core = AttachedCore(self.config, WORD_BYTES)
        m.submodules.receiver = receiver = Receiver()
        m.submodules.completer = completer = Completer()
        m.submodules.reads = reads = Reads()
        m.submodules.writes = writes = Writes()
        m.submodules.transmitter = transmitter = Transmitter(4, long_headers=self.long_headers)
        host_write = core.host_write
        if self.config.sparse:
            host_write = shared_writes(m, core.host_write, core.weight_write)
        if self.config.links:
            connect(m, core.links, flipped(self.links))
        for source, sink in (
            (flipped(self.rx), receiver.rx),
            (receiver.opening, completer.opening),
            (receiver.arrivals, reads.arrivals),
            (completer.registers, core.registers),
            (core.host_read, reads.readers[0]),
            (core.weight_read, reads.readers[1]),
            (host_write, writes.bus),
            (completer.sender, transmitter.senders[0]),
            (flipped(self.message), transmitter.senders[1]),
            (reads.sender, transmitter.senders[2]),
            (writes.sender, transmitter.senders[3]),
            (transmitter.tx, flipped(self.tx)),
        ):
            connect(m, source, sink)
        m.d.comb += [block.id.eq(self.cfg.id) for block in (receiver, completer, reads, writes)]
        m.d.comb += [
            receiver.room.eq(completer.room),
            receiver.spoiled.eq(self.rx_spoiled),
            self.np_ok.eq(completer.np_ok),
            reads.max_read_request.eq(self.cfg.max_read_request),
            reads.timeout.eq(core.read_timeout),
            writes.max_payload.eq(self.cfg.max_payload),
            transmitter.bus_master_enable.eq(self.cfg.bus_master_enable),
        ]
        self._interrupt(m, core)
        self._report(m, receiver, completer, reads)
        return m

    def _interrupt(self, m: Module, core: AttachedCore) -> None:
        told = Signal()
        acknowledged = core.registers.write & (core.registers.address == EVENTS.offset)
        m.d.sync += told.eq((told | fires(self.interrupt)) & core.irq & ~acknowledged)
        may = self.cfg.msi_enable & self.cfg.bus_master_enable
        m.d.comb += self.interrupt.valid.eq(core.irq & ~told & may)

    def _report(self, m: Module, receiver: Receiver, completer: Completer, reads: Reads) -> None:
        m.d.sync += [
            self.err.unsupported_request.eq(completer.unsupported),
            self.err.completer_abort.eq(completer.aborted),
            self.err.poisoned.eq(receiver.opening.valid & receiver.opening.payload.header.poisoned),
            self.err.unexpected_completion.eq(receiver.foreign | reads.status.unawaited),
            self.err.completion_timeout.eq(reads.status.timed_out),
            self.transactions_pending.eq(reads.status.pending),
        ]
