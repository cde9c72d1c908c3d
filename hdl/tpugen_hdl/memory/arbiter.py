"""Shares the unified buffer's second port between the activation unit and the DMAs."""

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.config import Config
from tpugen.spec.isa import WORD_BYTES
from tpugen_hdl.memory.buffer import address_bits, write_layout
from tpugen_hdl.pipeline import delayed, fires, flow


def shared_latency(config: Config) -> int:
    """Cycles from a read being granted to its data."""
    return 1 + config.buffer_latency


def write_signature(config: Config, width: int) -> stream.Signature:
    return stream.Signature(write_layout(address_bits(config.buffer_bytes), width))


def lookup_signature(config: Config) -> wiring.Signature:
    """The activation unit's reads. They are never refused, so their latency is fixed."""
    address = flow(address_bits(config.buffer_bytes))
    return wiring.Signature({"address": Out(address), "data": In(8 * config.banks)})


def store_signature(config: Config) -> wiring.Signature:
    address = stream.Signature(address_bits(config.buffer_bytes))
    return wiring.Signature({"address": Out(address), "data": In(flow(8 * WORD_BYTES))})


class BufferArbiter(wiring.Component):
    """One access a cycle. In order of priority: `lookup`, `result`, `load`, `store`."""

    def __init__(self, config: Config) -> None:
        self.latency = shared_latency(config)
        super().__init__(
            {
                "lookup": In(lookup_signature(config)),
                "result": In(write_signature(config, config.banks)),
                "load": In(write_signature(config, WORD_BYTES)),
                "store": In(store_signature(config)),
                "access": Out(write_layout(address_bits(config.buffer_bytes), config.banks)),
                "data": In(8 * config.banks),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lookup, store = self.lookup.address, self.store.address
        access = Signal.like(self.access, reset_less=True, name="granted")
        m.d.comb += [
            self.result.ready.eq(~lookup.valid),
            self.load.ready.eq(self.result.ready & ~self.result.valid),
            store.ready.eq(self.load.ready & ~self.load.valid),
        ]
        m.d.sync += [
            self.busy.eq(~store.ready | store.valid),
            access.address.eq(store.payload),
            access.mask.eq(0),
        ]
        for writer in (self.load, self.result):
            with m.If(writer.valid):
                m.d.sync += [access[n].eq(writer.payload[n]) for n in ("address", "mask", "data")]
        with m.If(lookup.valid):
            m.d.sync += [access.address.eq(lookup.payload), access.mask.eq(0)]

        stored = delayed(m, fires(store), self.latency, name="stored", reset=True)
        m.d.comb += [
            self.access.eq(access),
            self.lookup.data.eq(self.data),
            self.store.data.valid.eq(stored),
            self.store.data.payload.eq(self.data),
        ]
        return m
