"""Frames over bytes: delimiters, escapes and the CRC."""

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.crc.catalog import CRC32_ETHERNET
from amaranth.lib.wiring import In, Out

from tpugen.spec.link import CRC_BYTES, END, ESCAPE, ESCAPED_END, ESCAPED_ESCAPE
from tpugen_hdl.pipeline import Loop, delayed, fires, flow

FRAME_BYTE = data.StructLayout({"byte": 8, "last": 1})


class Deframer(wiring.Component):
    """Finds where frames end, undoes their escapes, and checks their CRC."""

    def __init__(self) -> None:
        super().__init__(
            {
                "line": In(flow(8)),  # the bytes as they come off the wire
                "bytes": Out(flow(8)),  # those of a frame, without escapes and with its CRC
                "ends": Out(1),  # pulses after a frame's last byte
                "intact": Out(1),  # with `ends`: the CRC is right
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.crc = crc = CRC32_ETHERNET(data_width=8).create()
        arrives, byte, escaped = self.line.valid, self.line.payload, Signal(name="escaped")
        with m.If(arrives):
            m.d.sync += escaped.eq(byte == ESCAPE)
        m.d.sync += [
            self.bytes.valid.eq(arrives & ~byte.matches(END, ESCAPE)),
            self.bytes.payload.eq(Mux(escaped, Mux(byte == ESCAPED_END, END, ESCAPE), byte)),
            self.ends.eq(arrives & (byte == END)),
        ]
        m.d.comb += [
            crc.valid.eq(self.bytes.valid),
            crc.data.eq(self.bytes.payload),
            crc.start.eq(self.ends),
            self.intact.eq(delayed(m, crc.match_detected, name="matches")),
        ]
        return m


class Framer(wiring.Component):
    """Sends END, a frame's `bytes` and their CRC with escapes, and END again."""

    def __init__(self) -> None:
        super().__init__(
            {
                "bytes": In(stream.Signature(FRAME_BYTE)),  # those of a frame, with its last marked
                "line": Out(stream.Signature(FRAME_BYTE)),  # those for the wire, likewise
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.crc = crc = CRC32_ETHERNET(data_width=8).create()
        byte = Signal(8)
        escaped = Signal()
        in_crc = Signal()
        loads_crc = Signal()
        closing = Signal()
        place = Loop(m, CRC_BYTES - 1, loads_crc, "place")
        m.d.comb += [crc.valid.eq(fires(self.bytes)), crc.data.eq(self.bytes.payload.byte)]

        with m.FSM():
            with m.State("OPEN"):
                m.d.comb += [self.line.valid.eq(self.bytes.valid), self.line.payload.byte.eq(END)]
                m.d.comb += crc.start.eq(1)
                with m.If(fires(self.line)):
                    m.next = "LOAD"
            with m.State("LOAD"):
                m.d.comb += [self.bytes.ready.eq(~in_crc), loads_crc.eq(in_crc)]
                m.d.sync += byte.eq(
                    Mux(in_crc, crc.crc.word_select(place.index, 8), self.bytes.payload.byte)
                )
                with m.If(in_crc | self.bytes.valid):
                    m.d.sync += in_crc.eq(in_crc | self.bytes.payload.last)
                    m.d.sync += closing.eq(place.wraps)
                    m.next = "SEND"
            with m.State("SEND"):
                needs_escape = byte.matches(END, ESCAPE) & ~escaped
                substitute = Mux(byte == END, ESCAPED_END, ESCAPED_ESCAPE)
                m.d.comb += [
                    self.line.valid.eq(1),
                    self.line.payload.byte.eq(
                        Mux(needs_escape, ESCAPE, Mux(escaped, substitute, byte))
                    ),
                ]
                with m.If(self.line.ready):
                    m.d.sync += escaped.eq(needs_escape)
                    with m.If(~needs_escape & closing):
                        m.next = "CLOSE"
                    with m.Elif(~needs_escape):
                        m.next = "LOAD"
            with m.State("CLOSE"):
                m.d.comb += [self.line.valid.eq(1), self.line.payload.eq(Cat(C(END, 8), 1))]
                m.d.sync += in_crc.eq(0)
                with m.If(self.line.ready):
                    m.next = "OPEN"
        return m
