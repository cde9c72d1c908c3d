"""Shares the unified buffer's second port between all the units but the MXU."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.memory.buffer import write_layout
from tpugen_hdl.pipeline import delayed, fires, flow, require_depth


class BufferArbiter(wiring.Component):
    """Makes one access a cycle, for the first of `lookup`, `result`, `weights`, `spare`, `load` and
    `store` that asks.

    An access goes through three cycles. In the first it wins the port, in the second it is taken
    into a register, and in the third the buffer sees it. Most users see `ready` in the second, so
    that it never depends on another user's `valid`. They thereby win one cycle too many at the end
    of a run of accesses. That would double the cost of a `spare` user's single accesses, so those
    see `ready` in the first cycle, and their access waits here, as a lookup does.

    With `spares` the port is crowded, so `store` reads through the MXU's port while that is idle.
    """

    def __init__(
        self,
        buffer: BufferShape,
        *,
        host_bytes: int,
        weight_bytes: int,
        spares: Sequence[int] = (),
        lookup_writes: bool = False,
    ) -> None:
        """`spares` has the bytes of each such user's accesses, which may be wider than most."""
        self._lookup_writes, width = lookup_writes, max([buffer.banks, *spares])
        self._buffer_latency = buffer.latency
        members = {
            "lookup": In(buffer.lookup_port(writes=lookup_writes)),  # the activation unit's reads
            "result": In(buffer.write_port(buffer.banks)),  # the activation unit's writes
            "weights": In(buffer.read_port(weight_bytes)),  # PUSH_WEIGHTS's reads
            "load": In(buffer.write_port(host_bytes)),  # the load DMA's writes
            "store": In(buffer.read_port(host_bytes)),  # the store DMA's reads
            "access": Out(write_layout(buffer.address_bits, width)),  # to the second port
            "data": In(8 * width),  # from the second port
            "busy": Out(1),  # a user asked for the port in the cycle before
        }
        if spares:
            # The lowest number goes first.
            members |= {f"spare{n}": In(buffer.spare_port(size)) for n, size in enumerate(spares)}
            members |= {
                "multiplying": In(1),  # the MXU needs its own port in the next cycle
                "borrowed": Out(flow(buffer.address_bits)),  # a read through the MXU's port
                "borrowed_data": In(8 * host_bytes),  # from the MXU's port
            }
        super().__init__(members)
        self.spare = [getattr(self, f"spare{n}") for n in range(len(spares))]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        store = self._share_store(m) if self.spare else self.store.address
        self._choose_winner(m, store)
        m.d.comb += self.access.eq(self._take_access(m, store))
        self._return_data(m)
        return m

    def _share_store(self, m: Module) -> stream.Interface:
        """Offers the store DMA's reads to both ports, and returns the offer to the second."""
        request = self.store.address
        offer = stream.Signature(len(request.payload)).create(path=("store_offer",))
        m.d.comb += [
            offer.valid.eq(request.valid),
            offer.payload.eq(request.payload),
            request.ready.eq(offer.ready | ~self.multiplying),
            self.borrowed.valid.eq(~delayed(m, self.multiplying, name="mxu_has_its_port")),
            self.borrowed.payload.eq(delayed(m, request.payload, name="borrowed_address")),
        ]
        return offer

    def _choose_winner(self, m: Module, store: stream.Interface) -> None:
        """Drives each user's `ready`, in order of priority."""
        spares = [user.access for user in self.spare]
        wanted_by_earlier = self.lookup.address.valid
        for user in (self.result, self.weights.address, *spares, self.load, store):
            if user in spares:
                m.d.comb += user.ready.eq(~wanted_by_earlier)
            else:
                m.d.sync += user.ready.eq(user.valid & ~wanted_by_earlier)
            wanted_by_earlier |= user.valid
        m.d.sync += self.busy.eq(wanted_by_earlier)

    def _take_access(self, m: Module, store: stream.Interface) -> data.View:
        """Registers the access of the last cycle's winner. With no winner, it is an idle read."""
        access = Signal.like(self.access, reset_less=True, name="taken")
        lookup_address = delayed(m, self.lookup.address.payload, name="lookup_address")
        m.d.sync += [
            access.address.eq(Mux(store.ready, store.payload, lookup_address)),
            access.mask.eq(0),
            access.data.eq(Mux(self.load.ready, self.load.payload.data, self.result.payload.data)),
        ]
        if self._lookup_writes:
            mask = delayed(m, self.lookup.mask, name="lookup_mask", reset=True)
            written = delayed(m, self.lookup.written, name="lookup_written")
            with m.If(mask.any()):
                m.d.sync += [access.mask.eq(mask), access.data.eq(written)]
        with m.If(self.weights.address.ready):
            m.d.sync += access.address.eq(self.weights.address.payload)
        if self.spare:
            self._take_spare(m, access)
        for writer in (self.load, self.result):
            with m.If(writer.ready):
                m.d.sync += access.address.eq(writer.payload.address)
                m.d.sync += access.mask.eq(Mux(writer.valid, writer.payload.mask, 0))
        return access

    def _take_spare(self, m: Module, access: data.View) -> None:
        spare_won = Signal()
        spare_access = Signal.like(access, reset_less=True, name="spare_access")
        m.d.sync += spare_won.eq(Cat(fires(user.access) for user in self.spare).any())
        for user in reversed(self.spare):
            with m.If(user.access.valid):
                m.d.sync += [
                    spare_access[name].eq(user.access.payload[name]) for name, _ in access.shape()
                ]
        with m.If(spare_won):
            m.d.sync += access.eq(spare_access)

    def _return_data(self, m: Module) -> None:
        """Every reader sees the buffer's data, and its `valid` says when that answers its read."""
        granted_read = latencies.granted_read(self._buffer_latency)
        lookup = latencies.lookup(self._buffer_latency)
        require_depth("a granted read", built=1 + self._buffer_latency, stated=granted_read)
        require_depth("a lookup", built=2 + self._buffer_latency, stated=lookup)
        readers = {
            "store": (self.store, fires(self.store.address), granted_read),
            "weights": (self.weights, fires(self.weights.address), granted_read),
        }
        for number, user in enumerate(self.spare):
            reads = fires(user.access) & (user.access.payload.mask == 0)
            readers[f"spare{number}"] = (user, reads, lookup)

        m.d.comb += self.lookup.data.eq(self.data)
        for name, (user, reads, latency) in readers.items():
            answered = delayed(m, reads, latency, name=f"{name}_answered", reset=True)
            m.d.comb += [user.data.valid.eq(answered), user.data.payload.eq(self.data)]
        if self.spare:
            with m.If(delayed(m, self.borrowed.valid, self._buffer_latency, name="was_borrowed")):
                m.d.comb += self.store.data.payload.eq(self.borrowed_data)
