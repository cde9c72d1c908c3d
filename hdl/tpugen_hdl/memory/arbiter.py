"""Shares the unified buffer's second port between the activation unit and the DMAs."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.config import Config
from tpugen_hdl.memory.buffer import address_bits, write_layout
from tpugen_hdl.pipeline import delayed, fires, flow


def store_latency(config: Config) -> int:
    """Cycles from the store DMA's read being taken to its data."""
    return 1 + config.buffer_latency


def lookup_latency(config: Config) -> int:
    return 1 + store_latency(config)


def write_signature(config: Config, width: int) -> stream.Signature:
    return stream.Signature(write_layout(address_bits(config.buffer_bytes), width))


def lookup_signature(config: Config) -> wiring.Signature:
    """The activation unit's reads. They are never refused, so their latency is fixed.

    The vector unit also writes here, with a `mask` that is zero in every other cycle.
    """
    address, bits = flow(address_bits(config.buffer_bytes)), 8 * config.banks
    writes = {"mask": Out(config.banks), "written": Out(bits)} if config.vector else {}
    return wiring.Signature({"address": Out(address), "data": In(bits)} | writes)


def read_signature(config: Config, width: int) -> wiring.Signature:
    address = stream.Signature(address_bits(config.buffer_bytes))
    return wiring.Signature({"address": Out(address), "data": In(flow(8 * width))})


def spare_signature(config: Config) -> wiring.Signature:
    """An access with no mask is a read, and its data follows by `lookup_latency`."""
    access = write_signature(config, config.banks)
    return wiring.Signature({"access": Out(access), "data": In(flow(8 * config.banks))})


class BufferArbiter(wiring.Component):
    """One access a cycle. By priority: `lookup`, `result`, `weights`, `spare`, `load`, `store`.

    Each cycle is granted in the one before, so that no unit's `ready` depends on another's `valid`.
    That wastes a cycle after each run of accesses, so those of `spare`, which come one at a time,
    are taken at once. With any of those, `store` also borrows the MXU's port unless `multiplying`.
    """

    def __init__(self, config: Config, spares: int = 0) -> None:
        self.config, self.latency = config, store_latency(config)
        borrowing = {
            "spare": In(spare_signature(config)).array(spares),
            "multiplying": In(1),
            "borrowed": Out(flow(address_bits(config.buffer_bytes))),
            "borrowed_data": In(8 * config.host_port_bytes),
        }
        super().__init__(
            {
                "lookup": In(lookup_signature(config)),
                "result": In(write_signature(config, config.banks)),
                "load": In(write_signature(config, config.host_port_bytes)),
                "store": In(read_signature(config, config.host_port_bytes)),
                "access": Out(write_layout(address_bits(config.buffer_bytes), config.banks)),
                "data": In(8 * config.banks),
                "busy": Out(1),
            }
            | ({"weights": In(read_signature(config, 2 * config.cols))} if config.bf16 else {})
            | (borrowing if config.has_spare_port else {})
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lookup, store = self.lookup.address, self.store.address
        access = Signal.like(self.access, reset_less=True, name="granted")
        claimed = lookup.valid
        weights = [self.weights.address] if self.config.bf16 else []
        spares = [user.access for user in self.spare] if self.config.has_spare_port else []
        if spares:
            store = self._borrow(m)
        for user in (self.result, *weights, *spares, self.load, store):
            if user in spares:
                m.d.comb += user.ready.eq(~claimed)
            else:
                m.d.sync += user.ready.eq(user.valid & ~claimed)
            claimed |= user.valid
        looked_up = delayed(m, lookup.payload, name="looked_up")
        m.d.sync += [
            self.busy.eq(claimed),
            access.address.eq(Mux(store.ready, store.payload, looked_up)),
            access.mask.eq(0),
            access.data.eq(Mux(self.load.ready, self.load.payload.data, self.result.payload.data)),
        ]
        if self.config.vector:
            mask = delayed(m, self.lookup.mask, name="mask", reset=True)
            written = delayed(m, self.lookup.written, name="written")
            with m.If(mask.any()):
                m.d.sync += [access.mask.eq(mask), access.data.eq(written)]
        for request in weights:
            with m.If(request.ready):
                m.d.sync += access.address.eq(request.payload)
            pushed = delayed(m, fires(request), self.latency, name="pushed", reset=True)
            m.d.comb += [
                self.weights.data.valid.eq(pushed),
                self.weights.data.payload.eq(self.data),
            ]
        if spares:
            self._serve_spares(m, access)
        for writer in (self.load, self.result):
            with m.If(writer.ready):
                m.d.sync += access.address.eq(writer.payload.address)
                m.d.sync += access.mask.eq(Mux(writer.valid, writer.payload.mask, 0))

        stored = delayed(m, fires(self.store.address), self.latency, name="stored", reset=True)
        m.d.comb += [
            self.access.eq(access),
            self.lookup.data.eq(self.data),
            self.store.data.valid.eq(stored),
            self.store.data.payload.eq(self.data),
        ]
        if spares:
            with m.If(delayed(m, self.borrowed.valid, self.latency - 1, name="was_borrowed")):
                m.d.comb += self.store.data.payload.eq(self.borrowed_data)
        return m

    def _borrow(self, m: Module) -> stream.Interface:
        """The store DMA's requests as the second port sees them."""
        request = self.store.address
        shared = stream.Signature(len(request.payload)).create(path=("shared",))
        m.d.comb += [
            shared.valid.eq(request.valid),
            shared.payload.eq(request.payload),
            request.ready.eq(shared.ready | ~self.multiplying),
            self.borrowed.valid.eq(~delayed(m, self.multiplying, name="multiplied")),
            self.borrowed.payload.eq(delayed(m, request.payload, name="borrowed_address")),
        ]
        return shared

    def _serve_spares(self, m: Module, access: data.View) -> None:
        taken, waits = Signal.like(access, reset_less=True, name="taken"), Signal()
        m.d.sync += waits.eq(Cat(fires(user.access) for user in self.spare).any())
        for number, user in reversed(list(enumerate(self.spare))):
            with m.If(user.access.valid):
                m.d.sync += taken.eq(user.access.payload)
            reads = fires(user.access) & (user.access.payload.mask == 0)
            read = delayed(m, reads, self.latency + 1, name=f"read{number}", reset=True)
            m.d.comb += [user.data.valid.eq(read), user.data.payload.eq(self.data)]
        with m.If(waits):
            m.d.sync += access.eq(taken)
