"""Bytes on a wire: eight data bits, no parity and one stop bit, each of `divisor` clocks."""

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from tpugen_hdl.pipeline import Loop, flow

_BITS = 10


class Receiver(wiring.Component):
    """Samples each bit in its middle. A byte without its stop bit is dropped."""

    def __init__(self, divisor: int) -> None:
        self.divisor = divisor
        super().__init__(
            {
                "pin": In(1, init=1),  # the line, which idles high and may change at any time
                "bytes": Out(flow(8)),  # each, in the middle of its stop bit
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        level = Signal(init=1)
        receiving = Signal()
        m.submodules.synchronizer = FFSynchronizer(self.pin, level, init=1)
        timer = Signal(range(self.divisor))
        sample = receiving & (timer == 0)
        bit = Loop(m, _BITS - 1, sample, "bit")

        m.d.sync += [timer.eq(timer - 1), self.bytes.valid.eq(bit.wraps & level)]
        with m.If(~receiving):
            m.d.sync += [receiving.eq(~level), timer.eq(self.divisor // 2 - 1)]
        with m.Elif(bit.wraps):
            m.d.sync += receiving.eq(0)
        with m.Elif(sample):
            m.d.sync += timer.eq(self.divisor - 1)
            m.d.sync += self.bytes.payload.eq(Cat(self.bytes.payload[1:], level))
        return m


class Transmitter(wiring.Component):
    """Sends each byte between a start bit and a stop bit, lowest bit first."""

    def __init__(self, divisor: int) -> None:
        self.divisor = divisor
        super().__init__(
            {
                "bytes": In(stream.Signature(8)),  # ready while none is being sent
                "pin": Out(1, init=1),  # the line, which idles high
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        sending = Signal()
        rest = Signal(8)
        timer = Loop(m, self.divisor - 1, sending, "timer")
        bit = Loop(m, _BITS - 1, timer.wraps, "bit")
        m.d.comb += self.bytes.ready.eq(~sending)
        with m.If(~sending & self.bytes.valid):
            m.d.sync += [sending.eq(1), self.pin.eq(0), rest.eq(self.bytes.payload)]
        with m.Elif(timer.wraps):
            m.d.sync += [Cat(self.pin, rest).eq(Cat(rest, 1)), sending.eq(~bit.last)]
        return m
