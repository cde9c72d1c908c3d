"""Puts a port of one width on a bus of another, whose every beat is a whole, aligned word."""

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec.depths import BURST_BEATS
from tpugen_hdl.host.bus import (
    HOST_ADDRESS_BITS,
    LONGEST_BURST,
    read_bus,
    stalling_read_bus,
    wire_up,
    write_bus,
)
from tpugen_hdl.host.rows import RowReader, RowWriter
from tpugen_hdl.memory.buffer import address_bits
from tpugen_hdl.pipeline import Fifo, Loop, fires, named, select, split

_BURSTS = 32  # in flight on a wider bus


class ReadFitter(wiring.Component):
    """Gathers each beat from a narrower bus, or hands on those in a wider one's word in turn."""

    def __init__(self, port_bytes: int, bus_bytes: int) -> None:
        self.port_bytes, self.bus_bytes = port_bytes, bus_bytes
        super().__init__(
            {
                "port": In(read_bus(HOST_ADDRESS_BITS, port_bytes)),  # from the core
                "bus": Out(stalling_read_bus(bus_bytes)),  # to the memory
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        if self.port_bytes < self.bus_bytes:
            self._spread(m)
        elif self.port_bytes == self.bus_bytes:
            wire_up(m, self.port, self.bus)
        else:
            byte_bits = address_bits(self.port_bytes)
            reader = RowReader(
                self.port_bytes, self.port_bytes, self.bus_bytes, HOST_ADDRESS_BITS - byte_bits
            )
            m.submodules.reader = reader
            wire_up(m, self.port, reader.rows)
            m.d.comb += reader.rows.address.eq(self.port.address[byte_bits:])
            wire_up(m, reader.bus, self.bus)
        return m

    def _spread(self, m: Module) -> None:
        port, bus = self.port, self.bus
        first = _place(m, port, bus)
        burst = data.StructLayout({"first": len(first), "final_beat": range(BURST_BEATS)})
        m.submodules.owed = owed = Fifo(burst, _BURSTS)
        m.d.comb += [
            bus.valid.eq(port.valid & owed.i.ready),
            port.ready.eq(bus.ready & owed.i.ready),
            owed.i.valid.eq(fires(port)),
            owed.i.payload.first.eq(first),
            owed.i.payload.final_beat.eq(port.beats - 1),
            *_describe(port, bus, first),
        ]

        is_full = Signal()
        word = Signal.like(bus.data, reset_less=True, name="word")
        beat = Loop(m, owed.o.payload.final_beat, is_full & owed.o.valid, "beat")
        lane = named(m, (owed.o.payload.first + beat.index)[: len(first)], "lane")
        m.d.comb += [
            port.data_valid.eq(beat.advance),
            port.data.eq(select(lane, split(word, len(port.data)))),
            owed.o.ready.eq(beat.wraps),
            bus.data_ready.eq(~is_full | (beat.advance & (beat.last | lane.all()))),
        ]
        with m.If(bus.data_ready):
            m.d.sync += [is_full.eq(bus.data_valid), word.eq(bus.data), port.error.eq(bus.error)]


class WriteFitter(wiring.Component):
    """Cuts each beat into the words of a narrower bus, or gathers beats into a wider one's."""

    def __init__(self, port: wiring.Signature, bus_bytes: int) -> None:
        super().__init__(
            {
                "port": In(port),  # from the core
                "bus": Out(write_bus(bus_bytes, most_beats=LONGEST_BURST)),  # to the memory
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        port_bytes, bus_bytes = len(self.port.strobe), len(self.bus.strobe)
        if port_bytes < bus_bytes:
            self._gather(m)
        elif port_bytes == bus_bytes:
            wire_up(m, self.port, self.bus)
        else:
            byte_bits = address_bits(port_bytes)
            writer = RowWriter(
                port_bytes, port_bytes, bus_bytes, HOST_ADDRESS_BITS - byte_bits, LONGEST_BURST
            )
            m.submodules.writer = writer
            wire_up(m, self.port, writer.rows)
            m.d.comb += writer.rows.address.eq(self.port.address[byte_bits:])
            connect(m, writer.bus, flipped(self.bus))
        return m

    def _gather(self, m: Module) -> None:
        port, bus = self.port, self.bus
        first = _place(m, port, bus)
        beat = Signal(len(first))
        lane = named(m, (first + beat)[: len(first)], "lane")
        m.d.comb += [
            port.ready.eq(~bus.valid | bus.ready),
            port.response_valid.eq(bus.response_valid),
            port.error.eq(bus.error),
        ]
        with m.If(fires(bus)):
            m.d.sync += [bus.valid.eq(0), bus.strobe.eq(0)]
        with m.If(fires(port)):
            m.d.sync += [
                beat.eq(Mux(port.last, 0, beat + 1)),
                bus.valid.eq(port.last | lane.all()),
                bus.last.eq(port.last),
                bus.data.word_select(lane, len(port.data)).eq(port.data),
                bus.strobe.word_select(lane, len(port.strobe)).eq(port.strobe),
                *_describe(port, bus, first),
            ]


def _place(m: Module, port: wiring.PureInterface, bus: wiring.PureInterface) -> Signal:
    """Returns which of the beats in a word of the wider `bus` a burst starts with."""
    low, high = (address_bits(len(each.data) // 8) for each in (port, bus))
    return named(m, port.address[low:high], "first")


def _describe(port: wiring.PureInterface, bus: wiring.PureInterface, first: Signal) -> list:
    """Describes the burst of whole words that covers the port's."""
    byte_bits = address_bits(len(bus.data) // 8)
    return [
        bus.address.eq(Cat(C(0, byte_bits), port.address[byte_bits:])),
        bus.beats.eq((first + port.beats + ((1 << len(first)) - 1))[len(first) :]),
    ]
