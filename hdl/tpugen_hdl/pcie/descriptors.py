"""Defines the descriptors that replace TLP headers on the streams of AMD's UltraScale+ block."""

import enum

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.pcie.tlp import COMPLETION, REQUEST, Kind, swapped, tlp_stream
from tpugen_hdl.pipeline import named


class _Request(enum.IntEnum):
    """Kinds of request. All from the first message on need no reply."""

    READ = 0
    WRITE = 1
    FETCH_ADD = 4
    SWAP = 5
    COMPARE_AND_SWAP = 6
    LOCKED_READ = 7
    FIRST_MESSAGE = 12


_TAIL = {"own_id": 1, "traffic_class": 3, "attributes": 3, "force_digest": 1}
_REQUEST = data.StructLayout(
    {"translation": 2, "dword": 62, "length": 11, "kind": 4, "poisoned": 1, "requester": 16}
    | {"tag": 8, "completer": 16}
    | _TAIL
)
_COMPLETION = data.StructLayout(
    {"lower_address": 12, "error": 4, "byte_count": 13, "locked": 1, "ends_request": 1, "spare": 1}
    | {"length": 11, "status": 3, "poisoned": 1, "reserved": 1, "requester": 16}
    | {"tag": 8, "completer": 16}
    | _TAIL
)
_LAST_PLAIN_ERROR = 2  # none, poisoned, or a bad status: the rest are for completions of no use
_IO = 2  # a kind of TLP that the endpoint refuses


class HeadSwap(wiring.Component):
    """Holds a packet's first two beats, and sends `new_head` in their place. The rest pass."""

    def __init__(self) -> None:
        super().__init__(
            {
                "i": In(tlp_stream()),  # packets of at least two beats
                "side": In(8),  # with their first beat
                "spoiled": In(1),  # with their last
                "head": Out(128),  # those of the packet that is going out
                "head_side": Out(8),  # and what came with them
                "new_head": In(128),  # what to send
                "o": Out(tlp_stream()),  # the same packets
                "o_spoiled": Out(1),  # with their last beat
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        i, o = self.i, self.o
        keep = Signal.like(i.tkeep, name="keep")
        is_all = Signal()
        was_spoiled = Signal()
        with m.FSM():
            with m.State("TAKE_FIRST"):
                m.d.comb += i.tready.eq(1)
                with m.If(i.tvalid):
                    m.d.sync += [self.head[:64].eq(i.tdata), self.head_side.eq(self.side)]
                    m.next = "TAKE_SECOND"
            with m.State("TAKE_SECOND"):
                m.d.comb += i.tready.eq(1)
                with m.If(i.tvalid):
                    m.d.sync += [self.head[64:].eq(i.tdata), keep.eq(i.tkeep), is_all.eq(i.tlast)]
                    m.d.sync += was_spoiled.eq(self.spoiled)
                    m.next = "GIVE_FIRST"
            with m.State("GIVE_FIRST"):
                m.d.comb += [o.tvalid.eq(1), o.tdata.eq(self.new_head[:64]), o.tkeep.eq(-1)]
                with m.If(o.tready):
                    m.next = "GIVE_SECOND"
            with m.State("GIVE_SECOND"):
                m.d.comb += [o.tvalid.eq(1), o.tdata.eq(self.new_head[64:]), o.tkeep.eq(keep)]
                m.d.comb += [o.tlast.eq(is_all), self.o_spoiled.eq(was_spoiled)]
                with m.If(o.tready & is_all):
                    m.next = "TAKE_FIRST"
                with m.Elif(o.tready):
                    m.next = "PASS"
            with m.State("PASS"):
                m.d.comb += [o.tvalid.eq(i.tvalid), o.tdata.eq(i.tdata), o.tkeep.eq(i.tkeep)]
                m.d.comb += [
                    o.tlast.eq(i.tlast),
                    i.tready.eq(o.tready),
                    self.o_spoiled.eq(self.spoiled),
                ]
                with m.If(i.tvalid & i.tready & i.tlast):
                    m.next = "TAKE_FIRST"
        return m


def _copied(target: data.View, source: data.View, *names: str) -> list:
    return [
        target[name].eq(source[name]) for name in (*names, "traffic_class", "attributes", "tag")
    ]


def request_header(m: Module, head: Value, enables: Value) -> Value:
    """Returns the long TLP header for a descriptor from the host."""
    descriptor, header = _REQUEST(head), Signal(REQUEST, name="request")
    m.d.comb += [
        *_copied(header, descriptor, "length", "requester"),
        Cat(header.first_enables, header.last_enables).eq(enables),
        header.long.eq(1),
        header.has_data.eq(descriptor.kind == _Request.WRITE),
        header.address[1].eq(descriptor.dword << 2),
        header.kind.eq(Mux(descriptor.kind >= _Request.FIRST_MESSAGE, Kind.FIRST_MESSAGE, _IO)),
    ]
    with m.Switch(descriptor.kind):
        with m.Case(_Request.READ, _Request.WRITE):
            m.d.comb += header.kind.eq(Kind.MEMORY)
        for name in ("FETCH_ADD", "SWAP", "COMPARE_AND_SWAP", "LOCKED_READ"):
            with m.Case(_Request[name]):
                m.d.comb += header.kind.eq(Kind[name])
    return swapped(header.as_value())


def completion_header(m: Module, head: Value) -> Value:
    """Returns a completion's header.

    The block has checked its requester; one that it has no use for gets another.
    """
    descriptor, header = (
        _COMPLETION(head[: _COMPLETION.size]),
        Signal(COMPLETION, name="completion"),
    )
    m.d.comb += [
        *_copied(header, descriptor, "length", "status", "poisoned", "byte_count"),
        header.kind.eq(Mux(descriptor.locked, Kind.LOCKED_COMPLETION, Kind.COMPLETION)),
        header.has_data.eq(descriptor.length != 0),
        header.requester.eq(descriptor.error > _LAST_PLAIN_ERROR),
    ]
    return Cat(swapped(header.as_value()), head[COMPLETION.size :])


def descriptor_of(m: Module, head: Value) -> tuple[Value, data.View]:
    """Returns the descriptor of a TLP to the host, from its header.

    A request's header must be long.
    """
    request = REQUEST(named(m, swapped(head), "outgoing"))
    completion = COMPLETION(request.as_value()[: COMPLETION.size])
    asking = Signal(_REQUEST)
    answering = Signal(_COMPLETION)
    m.d.comb += [
        *_copied(asking, request, "length"),
        asking.dword.eq(Cat(request.address[1], request.address[0])[2:]),
        asking.kind.eq(Mux(request.has_data, _Request.WRITE, _Request.READ)),
        *_copied(answering, completion, "length", "status", "requester", "lower_address"),
        answering.byte_count.eq(Cat(completion.byte_count, completion.byte_count == 0)),
        answering.locked.eq(completion.kind == Kind.LOCKED_COMPLETION),
    ]
    return Mux(
        request.kind == Kind.MEMORY, asking, Cat(answering, head[COMPLETION.size :])
    ), request
