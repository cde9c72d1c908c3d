"""Proves that the core's ports keep the bus rules under any stalls, and whenever a run stops."""

from typing import Any
from unittest import mock

from amaranth import Cat, Mux, Signal, Value

from tpugen.spec import depths
from tpugen_cosim.formal.harness import Harness
from tpugen_cosim.formal.prover import Proof
from tpugen_hdl.host import ports
from tpugen_hdl.pipeline import fires, tally

_IN_FLIGHT = 2


def _common(h: Harness, port: Any, *pins: Value) -> None:
    h.free(port.running, port.bus.ready)
    h.fix(port.base)
    h.assume(port.idle, when=port.running & ~h.past(port.running))  # as BUSY holds back START
    refused = h.past(port.bus.valid & ~port.bus.ready)
    request = Cat(port.bus.valid, port.bus.address, port.bus.beats, *pins)
    h.rule("a request holds still until it is taken", request == h.past(request), refused)
    h.rule("it is not idle with a request open", ~port.idle, port.bus.valid)


def _starts_as_asked(h: Harness, port: Any, asked: Any, starts: Value) -> None:
    address, beats = h.past(port.base + asked.offset), h.past(asked.final_beat + 1)
    right = (port.bus.address == address[:64]) & (port.bus.beats == beats)
    h.rule(
        "a burst goes where it was asked to, and only in a run",
        right & h.past(port.running),
        starts,
    )


def _reads(h: Harness, hdl: Any) -> None:
    port = hdl.ReadPort(64, 1, _IN_FLIGHT)
    request, bus = port.inner.request, port.bus
    h.place(port)
    h.offer(request)
    h.free(bus.data_valid, bus.data)
    _common(h, port)
    h.assume(request.payload.final_beat < 2)
    owed = tally(h.m, 15, up=Mux(fires(bus), bus.beats, 0), down=bus.data_valid, name="owed")
    h.assume(owed != 0, when=bus.data_valid)
    starts = bus.valid & ~h.past(bus.valid)
    _starts_as_asked(h, port, request.payload, starts)
    h.rule("each request makes one burst", starts == h.past(fires(request)))
    h.rule("it is not idle while a beat is owed", ~port.idle, owed != 0)
    h.goal = port.idle & h.ever((owed == 2 * _IN_FLIGHT) & ~port.running)


def _writes(h: Harness, hdl: Any) -> None:
    m, port = h.m, hdl.WritePort(8)
    beat, bus = port.inner.beat, port.bus
    with mock.patch.object(depths, "HOST_WRITES", _IN_FLIGHT):
        inside = h.place(port)
    h.free(beat.valid, beat.payload, bus.response_valid)
    _common(h, port, bus.data, bus.strobe, bus.last)
    owed = tally(m, 7, up=fires(bus) & bus.last, down=bus.response_valid, name="owed")
    h.assume(owed != 0, when=bus.response_valid)

    sent, burst = Signal.like(bus.beats), Cat(bus.address, bus.beats)
    with m.If(fires(bus)):
        m.d.sync += sent.eq(Mux(bus.last, 0, sent + 1))
    new = bus.valid & h.past(~bus.valid | bus.ready)
    _starts_as_asked(h, port, beat.payload, new & (sent == 0))
    h.rule("a burst has the beats that it says", bus.last == (sent + 1 == bus.beats), bus.valid)
    h.rule("its beats repeat its address", burst == h.past(burst), sent != 0)
    strobe = h.past(Mux(fires(beat), beat.payload.strobe, 0))
    h.rule("it writes only the bytes that it was given", bus.strobe == strobe, new)
    h.rule("it is not idle with a burst open or unanswered", ~port.idle, (sent != 0) | (owed != 0))
    h.rule("a stopped run's burst is completed", bus.valid, (sent != 0) & h.past(~port.running))
    mid_burst, left, in_flight = map(inside, ("mid_burst", "left", "in_flight"))
    h.lemmas(
        (mid_burst == Mux(bus.valid, ~bus.last, sent != 0), 1),
        ((left != 0) & (left + sent + bus.valid == bus.beats), mid_burst),
        (sent < bus.beats, bus.valid),
        (in_flight == owed + inside("answered") + (bus.valid | (sent != 0)), 1),
        (in_flight <= _IN_FLIGHT, inside("room")),
    )
    h.goal = port.idle & h.ever((sent == 2) & (bus.beats == 4) & ~port.running)


PROOFS = [
    Proof(
        "read_port",
        ports,
        _reads,
        {"self.running & ~bus.valid": "~bus.valid", "with m.Elif(bus.ready):": "with m.Else():"},
    ),
    Proof(
        "write_port",
        ports,
        _writes,
        {
            "beat.valid & self.running, beat.payload.strobe": "beat.valid, beat.payload.strobe",
            "bus.last.eq(left == 1)": "bus.last.eq(left == 2)",
            " | (mid_burst & ~self.running)": "",
        },
    ),
]
