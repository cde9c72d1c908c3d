"""Takes the DMAs' and the fetcher's bursts at far addresses to weight memory, a few rows a beat."""

from collections.abc import Callable

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import depths
from tpugen.spec.far import FAR_BIT
from tpugen_hdl.host import ports
from tpugen_hdl.pipeline import Fifo, Loop, fires, named, select, split, tally

FAR_SIZE_BITS = 32 + 6  # of the granted rows, in bytes


def lies_outside(start: Value, stop: Value, window_bytes: Value, far_bytes: Value) -> Value:
    """Returns whether the bytes from `start` to `stop`, both included, overrun their memory."""
    is_far = start[FAR_BIT]
    limit = Mux(is_far, far_bytes, window_bytes)
    return (stop[FAR_BIT:] != is_far) | (stop[:FAR_BIT] >= limit)


class _Far(wiring.Component):
    """Each weight row holds `row_bytes` of them."""

    def __init__(self, port_bytes: int, cols: int, row_bytes: int, signature: Callable) -> None:
        self._row_bytes, self._rows = row_bytes, port_bytes // row_bytes
        super().__init__(
            {
                "inner": In(signature(port_bytes)),  # from the engine
                "near": Out(signature(port_bytes)),  # to the host
                "far": Out(signature(cols)),  # to weight memory
            }
        )

    def _row_of(self, offset: Value) -> Value:
        return offset[self._row_bytes.bit_length() - 1 : FAR_BIT]


class FarReads(_Far):
    """So that beats come in order, a burst for one memory waits until the other owes none."""

    def __init__(self, port_bytes: int, cols: int, row_bytes: int) -> None:
        super().__init__(port_bytes, cols, row_bytes, ports.read_signature)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        request, beat, near, far = self.inner.request, self.inner.beat, self.near, self.far
        ends = beat.valid & beat.payload.last
        owed = tally(m, depths.HOST_READS + 1, up=fires(request), down=ends, name="owed")
        is_far = named(m, request.payload.offset[FAR_BIT], "is_far")
        was_far = Signal()
        goes = named(m, request.valid & ((owed == 0) | (is_far == was_far)), "goes")
        with m.If(goes):
            m.d.sync += was_far.eq(is_far)

        # Where a beat takes several rows, each beat is a burst, which keeps those short enough.
        in_pieces = self._rows > 1
        piece = Loop(m, request.payload.final_beat if in_pieces else 0, fires(far.request), "piece")
        m.submodules.tags = tags = Fifo(len(request.payload.tag), depths.HOST_READS)
        m.d.comb += [
            near.request.valid.eq(goes & ~is_far),
            near.request.payload.eq(request.payload),
            far.request.valid.eq(goes & is_far & tags.i.ready),
            far.request.payload.offset.eq(
                self._row_of(request.payload.offset) + piece.index * self._rows
            ),
            far.request.payload.final_beat.eq(
                self._rows - 1 if in_pieces else request.payload.final_beat
            ),
            far.request.payload.tag.eq(piece.last),
            request.ready.eq(fires(near.request) | piece.wraps),
            tags.i.valid.eq(fires(far.request) & (piece.index == 0)),
            tags.i.payload.eq(request.payload.tag),
            tags.o.ready.eq(ends & was_far),
            beat.valid.eq(near.beat.valid),
            beat.payload.eq(near.beat.payload),
        ]
        row = far.beat.payload
        earlier = Signal(8 * self._row_bytes * (self._rows - 1), reset_less=True)
        word = Cat(earlier, row.data[: 8 * self._row_bytes])
        failure = Signal.like(row.error, name="failure")
        error, is_whole = Mux(row.error.any(), row.error, failure), row.last | (not in_pieces)
        with m.If(far.beat.valid):
            m.d.sync += [
                earlier.eq(word[8 * self._row_bytes :]),
                failure.eq(Mux(is_whole, 0, error)),
            ]
            m.d.comb += [
                beat.valid.eq(is_whole),
                beat.payload.data.eq(word),
                beat.payload.error.eq(error),
                beat.payload.tag.eq(tags.o.payload),
                beat.payload.last.eq(row.last & row.tag),
            ]
        return m


class FarWrites(_Far):
    """Each row is a burst of its own, as the SparseCore's are."""

    def __init__(self, port_bytes: int, cols: int, row_bytes: int) -> None:
        super().__init__(port_bytes, cols, row_bytes, ports.write_signature)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beat, near, far = self.inner.beat, self.near, self.far
        is_far = named(m, beat.payload.offset[FAR_BIT], "is_far")
        row = Loop(m, self._rows - 1, fires(far.beat), "row")
        place = Loop(m, beat.payload.final_beat, row.wraps, "place")
        first = self._row_of(beat.payload.offset) + place.index * self._rows
        m.d.comb += [
            near.beat.valid.eq(beat.valid & ~is_far),
            near.beat.payload.eq(beat.payload),
            far.beat.valid.eq(beat.valid & is_far),
            far.beat.payload.offset.eq(first + row.index),
            far.beat.payload.data.eq(
                select(row.index, split(beat.payload.data, 8 * self._row_bytes))
            ),
            far.beat.payload.strobe.eq(
                select(row.index, split(beat.payload.strobe, self._row_bytes))
            ),
            beat.ready.eq(Mux(is_far, row.wraps, near.beat.ready)),
            self.inner.settled.eq(near.settled & far.settled),
            self.inner.error.eq(Mux(near.error.any(), near.error, far.error)),
        ]
        return m


class SharedRowWrites(wiring.Component):
    """Serves two users, whose bursts are single rows.

    One has the port until all its rows are answered.
    """

    def __init__(self, cols: int) -> None:
        super().__init__(
            {
                "users": In(ports.write_signature(cols)).array(2),  # each sees only its own answers
                "port": Out(ports.write_signature(cols)),  # to the write port
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        port, last_user = self.port, Signal(name="last_user")
        user = named(m, Mux(port.settled, ~self.users[0].beat.valid, last_user), "user")
        with m.If(fires(port.beat)):
            m.d.sync += last_user.eq(user)
        for number, each in enumerate(self.users):
            with m.If(user == number):
                m.d.comb += [
                    port.beat.valid.eq(each.beat.valid),
                    port.beat.payload.eq(each.beat.payload),
                ]
            m.d.comb += [
                each.beat.ready.eq(port.beat.ready & (user == number)),
                each.settled.eq(port.settled | (last_user != number)),
                each.error.eq(Mux(last_user == number, port.error, 0)),
            ]
        return m
