"""Serves the host's requests to BAR0."""

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.host.bus import register_bus
from tpugen_hdl.pcie.receiver import OPENING
from tpugen_hdl.pcie.tlp import COMPLETION, Kind, Status, low_address, sender_signature
from tpugen_hdl.pipeline import Fifo, delayed, flow, named, tally

_REPLIES = 16
_ECHOED = ("attributes", "traffic_class", "requester", "tag", "tag_bit8", "tag_bit9")


class Completer(wiring.Component):
    """Reads and writes one register at a time, and refuses every other request that needs a reply.

    Writes and completions must get in while replies cannot get out. So replies queue here, and
    `np_ok` falls when only eight more would fit, for the hard block to hold further reads back.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "opening": In(flow(OPENING)),  # the start of each TLP that has arrived
                "room": Out(1),  # one more reply would fit
                "np_ok": Out(1),  # the hard block may pass on reads
                "id": In(16),  # this function's own
                "registers": In(register_bus()),  # to the core
                "sender": Out(sender_signature()),  # the replies
                "unsupported": Out(1),  # pulses at a request of a kind that it does not serve
                "aborted": Out(1),  # and at a read or a write that is not of one register
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        request, registers = self.opening.payload.header, self.registers
        arrives = self.opening.valid & ~request.prefix
        is_write = (request.kind == Kind.MEMORY) & request.has_data
        is_completion = request.kind.matches(Kind.COMPLETION, Kind.LOCKED_COMPLETION)
        needs_reply = ~(is_write | is_completion | (request.kind >= Kind.FIRST_MESSAGE))
        whole_register = (request.length == 1) & request.first_enables.all()
        fits = Mux(is_write, whole_register, request.length == 1)
        m.d.sync += [
            registers.address.eq(Cat(C(0, 2), low_address(request)[2:])),
            registers.write.eq(arrives & is_write & whole_register & ~request.poisoned),
            registers.write_data.eq(self.opening.payload.first_dword),
        ]

        reply = data.StructLayout({"header": COMPLETION, "data": 32})
        m.submodules.replies = replies = Fifo(reply, _REPLIES)
        asks = named(m, arrives & needs_reply, "asks")
        owed = tally(m, _REPLIES, up=asks, down=self.sender.sent, name="owed")
        m.d.comb += [
            replies.i.valid.eq(delayed(m, asks, 2, name="read_done", reset=True)),
            replies.i.payload.header.eq(delayed(m, self._reply(m, request), 2, name="header")),
            replies.i.payload.data.eq(registers.read_data),
            self.sender.valid.eq(replies.o.valid),
            self.sender.header.eq(replies.o.payload.header),
            self.sender.data.eq(replies.o.payload.data.replicate(2)),
            replies.o.ready.eq(self.sender.sent),
            self.unsupported.eq(asks & (request.kind != Kind.MEMORY)),
            self.aborted.eq(arrives & (request.kind == Kind.MEMORY) & ~fits),
            self.room.eq(owed != _REPLIES),
            self.np_ok.eq(owed < _REPLIES // 2),
        ]
        return m

    def _reply(self, m: Module, request: data.View) -> data.View:
        is_read, locked = request.kind == Kind.MEMORY, request.kind == Kind.LOCKED_READ
        served = is_read & (request.length == 1)
        refusal = Mux(is_read, Status.COMPLETER_ABORT, Status.UNSUPPORTED_REQUEST)
        byte_count, lower_address = _extent(m, request)
        reply = Signal(COMPLETION)
        m.d.comb += [reply[name].eq(request[name]) for name in _ECHOED]
        m.d.comb += [
            reply.kind.eq(Mux(locked, Kind.LOCKED_COMPLETION, Kind.COMPLETION)),
            reply.has_data.eq(served),
            reply.length.eq(served),
            reply.completer.eq(self.id),
            reply.status.eq(Mux(served, Status.SUCCESS, refusal)),
            reply.byte_count.eq(byte_count),
            reply.lower_address.eq(lower_address),
        ]
        return reply


def _extent(m: Module, request: data.View) -> tuple[Value, Value]:
    """Returns the byte count and lower address of its completion, which even a refusal has."""
    byte_count = Signal(12, init=4)
    lower_address = Signal(7)
    with m.Switch(request.kind):
        with m.Case(Kind.MEMORY, Kind.LOCKED_READ):
            first = request.first_enables
            last = Mux(request.length == 1, first, request.last_enables)
            skipped = _unused_bytes(first)
            size = (request.length << 2) - skipped - _unused_bytes(last[::-1])
            m.d.comb += byte_count.eq(Mux(first, size, 1))  # a read of nothing counts as one
            m.d.comb += lower_address.eq(Cat(skipped, low_address(request)[2:]))
        with m.Case(Kind.FETCH_ADD, Kind.SWAP):
            m.d.comb += byte_count.eq(request.length << 2)
        with m.Case(Kind.COMPARE_AND_SWAP):
            m.d.comb += byte_count.eq(request.length << 1)
    return byte_count, lower_address


def _unused_bytes(enables: Value) -> Value:
    """Counts the bytes before the first that is enabled, or gives 0 if none is."""
    return Mux(enables[0], 0, Mux(enables[1], 1, Mux(enables[2], 2, Mux(enables[3], 3, 0))))
