"""Serves host memory, weight memory and the link from one RAM."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.depths import BURST_BEATS
from tpugen.spec.isa import WORD_BYTES
from tpugen.spec.link import RAM_REQUESTS, row_pitch
from tpugen_hdl.host.bus import HOST_ADDRESS_BITS, read_bus, write_bus
from tpugen_hdl.pipeline import Fifo, delayed, flow, tally
from tpugen_hdl.uart.link import link_bus

_BYTE_BITS = (WORD_BYTES - 1).bit_length()
_USER = data.StructLayout(dict.fromkeys(("link", "host_write", "host_read", "weight_read"), 1))
_OWED = data.StructLayout({"user": _USER, "outside": 1, "first_byte": _BYTE_BITS})
_COUNTING = 3  # beats that may start before the first of them has been counted


def word_port(words: int) -> wiring.Signature:
    """The RAM does requests in order. At most `RAM_REQUESTS` are unanswered, so none is refused."""
    request = {"address": range(words), "write": 1, "mask": WORD_BYTES, "data": 8 * WORD_BYTES}
    return wiring.Signature(
        {
            # Writes the bytes in `mask`, or reads.
            "request": Out(flow(data.StructLayout(request))),
            "response": In(flow(8 * WORD_BYTES)),  # answers a read
            "written": In(1),  # answers a write
        }
    )


class BoardMemory(wiring.Component):
    """Serves a whole burst at a time, which keeps a DRAM in one row. The link goes first.

    Host addresses and weight rows both count from its start. Beyond `size` it answers an error.
    """

    def __init__(self, size: int, cols: int) -> None:
        self.size, self._pitch = size, row_pitch(cols)
        super().__init__(
            {
                "link": In(link_bus()),  # the host's own accesses
                "host_write": In(write_bus()),  # the core's results
                "host_read": In(read_bus(HOST_ADDRESS_BITS, WORD_BYTES)),  # its program and inputs
                "weight_read": In(read_bus(32, cols)),  # its weights, by row
                "ram": Out(word_port(size // WORD_BYTES)),  # where all of them go
                "stop": In(1),  # gives up the burst in hand, and starts no other
                "idle": Out(1),  # the RAM owes no answer
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        user = Signal(_USER)  # whose burst is in hand
        starts = Signal()  # its address is taken
        steps = Signal()  # one of its beats goes to the RAM
        running = Signal()
        address, beyond, is_last = self._walk(m, user, starts, steps)

        answers = delayed(m, self.ram.response.valid + self.ram.written, name="answers", reset=True)
        asked = delayed(m, steps, name="asked", reset=True)
        owed = tally(m, RAM_REQUESTS, up=asked, down=answers, name="unanswered")
        runs_on = ~self.stop & ~(steps & is_last) & (running | starts)
        will_step = runs_on & (owed <= RAM_REQUESTS - _COUNTING)
        may_step = delayed(m, will_step, name="may_step", reset=True)
        m.d.sync += [
            running.eq(runs_on),
            starts.eq(0),
            self.idle.eq(owed == 0),
            self.host_write.ready.eq(will_step & user.host_write),
        ]
        m.d.comb += [
            steps.eq(may_step & (self.host_write.valid | ~user.host_write)),
            self.link.access.ready.eq(may_step & user.link),
            self.host_read.ready.eq(starts & user.host_read),
            self.weight_read.ready.eq(starts & user.weight_read),
        ]
        with m.If(~self.stop & ~starts & ~running):
            self._choose(m, user, starts)

        reads = self._request(m, user, asked, address, beyond, is_last)
        self._answer(m, reads)
        return m

    def _choose(self, m: Module, user: data.View, starts: Signal) -> None:
        """The core's three ports take turns."""
        ports = Cat(self.host_write.valid, self.host_read.valid, self.weight_read.valid)
        served = Signal(range(len(ports)))
        m.d.sync += starts.eq(ports.any() | self.link.access.valid)
        with m.If(self.link.access.valid):
            m.d.sync += user.eq(1)
        with m.Else(), m.Switch(served):
            for before in range(len(ports)):
                with m.Case(before):
                    for port in ((before - back) % len(ports) for back in range(len(ports))):
                        with m.If(ports[port]):  # the last of these wins
                            m.d.sync += [user.eq(2 << port), served.eq(port)]

    def _walk(
        self, m: Module, user: data.View, starts: Value, steps: Value
    ) -> tuple[Value, Value, Value]:
        """Returns a beat's address, whether higher bits were set, and whether it is the last."""
        kept, one = self.size.bit_length(), Value.cast(1)
        address = Signal(kept + 1, reset_less=True)  # with a bit more, a burst cannot wrap
        left = Signal(range(BURST_BEATS + 1), reset_less=True)
        beyond, is_last = (Signal(reset_less=True, name=n) for n in ("beyond", "is_last"))
        row = self.weight_read.address << (self._pitch.bit_length() - 1)
        bursts = {
            "link": (self.link.access.payload.address, one),
            "host_write": (self.host_write.address, self.host_write.beats),
            "host_read": (self.host_read.address, self.host_read.beats),
            "weight_read": (row, self.weight_read.beats),
        }
        for name, (first, beats) in bursts.items():
            is_high = delayed(m, first[kept:].any(), name=f"{name}_is_high")  # it holds still
            with m.If(starts & user[name]):
                m.d.sync += [address.eq(first[:kept]), beyond.eq(is_high)]
                m.d.sync += [left.eq(beats), is_last.eq(beats == 1)]
        with m.If(steps):
            m.d.sync += address.eq(address + Mux(user.weight_read, self._pitch, WORD_BYTES))
            m.d.sync += [left.eq(left - 1), is_last.eq(left == 2)]
        return address, beyond, is_last

    def _request(
        self, m: Module, user: data.View, asked: Value, address: Value, beyond: Value, last: Value
    ) -> wiring.PureInterface:
        """Drives the RAM's port, and answers writes. Returns the reads that are owed an answer."""
        m.submodules.reads = reads = Fifo(_OWED, RAM_REQUESTS)
        link, write, request = self.link.access.payload, self.host_write, self.ram.request
        half = Mux(link.address[_BYTE_BITS - 1], link.strobe << len(link.strobe), link.strobe)
        writes = delayed(m, user.host_write | (user.link & link.write), name="writes")
        mask = delayed(m, Mux(user.link, half, write.strobe), name="mask")
        word = delayed(m, Mux(user.link, link.data.replicate(2), write.data), name="word")
        outside = delayed(m, beyond | (address >= self.size), name="outside")
        ends_write = delayed(m, user.host_write & last, name="ends_write")
        address = delayed(m, address, name="asked_address")
        m.d.comb += [
            request.valid.eq(asked),
            request.payload.address.eq(address[_BYTE_BITS:]),
            request.payload.write.eq(writes),
            request.payload.mask.eq(Mux(outside, 0, mask)),
            request.payload.data.eq(word),
            reads.i.valid.eq(asked & ~writes),
            reads.i.payload.user.eq(delayed(m, user, name="asker")),
            reads.i.payload.outside.eq(outside),
            reads.i.payload.first_byte.eq(address),
        ]
        # No later access can overtake a write, so it is answered as it sets out.
        m.d.sync += [write.response_valid.eq(asked & ends_write), write.error.eq(outside)]
        return reads.o

    def _answer(self, m: Module, reads: wiring.PureInterface) -> None:
        response, owed = self.ram.response, reads.payload
        word = delayed(m, response.payload, name="word_read")
        first = delayed(m, owed.first_byte, name="first_byte")
        row = word.word_select(first[self._pitch.bit_length() - 1 :], 8 * self._pitch)
        m.d.comb += [
            reads.ready.eq(response.valid),
            self.link.answer.payload.eq(word.word_select(first[-1], len(self.link.answer.payload))),
            self.host_read.data.eq(word),
            self.weight_read.data.eq(row),
        ]
        m.d.sync += self.link.answer.valid.eq(response.valid & owed.user.link)
        for name in ("host_read", "weight_read"):
            bus = getattr(self, name)
            m.d.sync += [bus.data_valid.eq(response.valid & owed.user[name])]
            m.d.sync += bus.error.eq(owed.outside)
