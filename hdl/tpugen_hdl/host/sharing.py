"""Lets several users share one port."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import depths
from tpugen_hdl.host import ports
from tpugen_hdl.host.bus import stalling_read_bus
from tpugen_hdl.pipeline import Fifo, Loop, fires, named, select, tally


class SharedReads(wiring.Component):
    """Readers take turns, in no extra cycle. The upper bits of a tag say whose the burst is."""

    def __init__(self, data_bytes: int, users: int) -> None:
        self.tag_bits = 1 + (users - 1).bit_length()
        super().__init__(
            {
                # Each sees only its own beats.
                "users": In(ports.read_signature(data_bytes)).array(users),
                "port": Out(ports.read_signature(data_bytes, self.tag_bits)),  # to the read port
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        requests, request, beat = [x.request for x in self.users], self.port.request, self.port.beat
        went_last = Signal(self.tag_bits - 1)
        goes = Signal.like(went_last, name="goes")
        for is_next in (False, True):  # the first after the last to go, or else the first of all
            for number, each in reversed(list(enumerate(requests))):
                with m.If(each.valid & ((number > went_last) | (not is_next))):
                    m.d.comb += goes.eq(number)
        with m.If(fires(request)):
            m.d.sync += went_last.eq(goes)
        m.d.comb += [
            request.valid.eq(Cat(each.valid for each in requests).any()),
            request.payload.eq(Cat(select(goes, [x.payload.as_value() for x in requests]), goes)),
        ]
        for number, user in enumerate(self.users):
            m.d.comb += [
                user.request.ready.eq(request.ready & (goes == number)),
                user.beat.valid.eq(beat.valid & (beat.payload.tag[1:] == number)),
                *(
                    user.beat.payload[n].eq(beat.payload[n])
                    for n in ("data", "error", "tag", "last")
                ),
            ]
        return m


class SharedBusReads(wiring.Component):
    """Two readers take turns on a bus, whose beats go to them in the order of their bursts."""

    def __init__(self, data_bytes: int) -> None:
        super().__init__(
            {
                "users": In(stalling_read_bus(data_bytes)).array(2),  # each sees only its own beats
                "bus": Out(stalling_read_bus(data_bytes)),  # to the memory
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        (first, second), bus = self.users, self.bus
        burst = data.StructLayout({"user": 1, "final_beat": range(depths.BURST_BEATS)})
        m.submodules.order = order = Fifo(burst, 2 * depths.HOST_READS)
        preferred = Signal()  # the one that did not go last, or whose offer stands
        turn = named(m, second.valid & (preferred | ~first.valid), "turn")
        with m.If(bus.valid):
            m.d.sync += preferred.eq(turn ^ bus.ready)
        oldest = order.o.payload
        beat = Loop(m, oldest.final_beat, bus.data_valid & bus.data_ready, "beat")
        m.d.comb += [
            bus.valid.eq((first.valid | second.valid) & order.i.ready),
            bus.address.eq(Mux(turn, second.address, first.address)),
            bus.beats.eq(Mux(turn, second.beats, first.beats)),
            bus.data_ready.eq(
                order.o.valid & Mux(oldest.user, second.data_ready, first.data_ready)
            ),
            order.i.valid.eq(fires(bus)),
            order.i.payload.user.eq(turn),
            order.i.payload.final_beat.eq(bus.beats - 1),
            order.o.ready.eq(beat.wraps),
        ]
        for number, user in enumerate(self.users):
            m.d.comb += [
                user.ready.eq(fires(bus) & (turn == number)),
                user.data_valid.eq(beat.advance & (oldest.user == number)),
                user.data.eq(bus.data),
                user.error.eq(bus.error),
            ]
        return m


class SharedWrites(wiring.Component):
    """The bus changes hands only when its user is silent and has all its answers."""

    def __init__(self, bus: wiring.Signature) -> None:
        super().__init__(
            {
                "users": In(bus).array(2),  # the first has the bus when neither needs it
                "bus": Out(bus),  # to the memory
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        (first, second), bus = self.users, self.bus
        owner = Signal()
        mid_burst = Signal()
        starts = fires(bus) & ~mid_burst
        owed = tally(m, depths.HOST_WRITES + 1, up=starts, down=bus.response_valid, name="owed")
        with m.If(fires(bus)):
            m.d.sync += mid_burst.eq(~bus.last)
        with m.If(~bus.valid & (owed == 0)):
            m.d.sync += owner.eq(second.valid)
        for pin in ("valid", "address", "beats", "data", "strobe", "last"):
            m.d.comb += getattr(bus, pin).eq(Mux(owner, getattr(second, pin), getattr(first, pin)))
        for number, user in enumerate(self.users):
            m.d.comb += [
                user.ready.eq(bus.ready & (owner == number)),
                user.response_valid.eq(bus.response_valid & (owner == number)),
                user.error.eq(bus.error),
            ]
        return m


def shared_writes(m: Module, *users: wiring.PureInterface) -> wiring.PureInterface:
    m.submodules.shared_writes = shared = SharedWrites(users[0].signature)
    for user, port in zip(users, shared.users, strict=True):
        wiring.connect(m, user, port)
    return shared.bus
