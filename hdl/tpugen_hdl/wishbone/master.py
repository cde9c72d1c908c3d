"""Turns the core's bursts into Wishbone cycles."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.depths import BURST_BEATS
from tpugen_hdl.host.bus import (
    HOST_ADDRESS_BITS,
    LONGEST_BURST,
    Error,
    stalling_read_bus,
    write_bus,
)
from tpugen_hdl.memory.buffer import address_bits
from tpugen_hdl.pipeline import named

_INCREMENTING, _END_OF_BURST = 0b010, 0b111
_PAGE_BITS = 12  # no burst crosses a page


def wishbone_signature(
    byte_address_bits: int, word_bytes: int, *, bursts: bool
) -> wiring.Signature:
    """Returns Wishbone B4's classic bus, as its master sees it."""
    members = {
        "cyc": Out(1),  # the master holds the bus
        "stb": Out(1),  # it offers a transfer, until `ack` or `err`
        "we": Out(1),  # which writes
        "adr": Out(byte_address_bits - address_bits(word_bytes)),  # counts words, not bytes
        "sel": Out(word_bytes),  # the word's bytes that take part
        "dat_w": Out(8 * word_bytes),  # the word to write
        "dat_r": In(8 * word_bytes),  # the word that was read, with `ack`
        "ack": In(1),  # the transfer is done
        "err": In(1),  # or has failed
    }
    if bursts:
        members["cti"] = Out(3)  # whether the next word follows; a slave may ignore it
        members["bte"] = Out(2)  # always 0: addresses rise
    return wiring.Signature(members)


class WishboneMaster(wiring.Component):
    """Reads and writes take turns. It holds the bus for a burst, and then frees it for a clock."""

    def __init__(self, word_bytes: int) -> None:
        super().__init__(
            {
                "read": In(stalling_read_bus(word_bytes)),  # from the core
                "write": In(write_bus(word_bytes, most_beats=LONGEST_BURST)),  # likewise
                # To the memory.
                "wb": Out(wishbone_signature(HOST_ADDRESS_BITS, word_bytes, bursts=True)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        read, write, wb = self.read, self.write, self.wb
        byte_bits = address_bits(len(wb.sel))
        reads_left = Signal(range(BURST_BEATS + 1))
        has_failed = Signal()
        ends = named(m, wb.stb & (wb.ack | wb.err), "ends")
        is_last = named(m, Mux(wb.we, write.last, reads_left == 1), "is_last")
        writes_next = named(m, write.valid & ~(read.valid & wb.we), "writes_next")
        m.d.comb += [
            wb.stb.eq(wb.cyc & Mux(wb.we, write.valid, read.data_ready)),
            wb.sel.eq(Mux(wb.we, write.strobe, -1)),
            wb.dat_w.eq(Mux(wb.we, write.data, 0)),
            wb.cti.eq(Mux(is_last, _END_OF_BURST, _INCREMENTING)),
            read.ready.eq(~wb.cyc & ~writes_next),
            read.data_valid.eq(ends & ~wb.we),
            read.data.eq(wb.dat_r),
            read.error.eq(Mux(wb.err, Error.BUS_ERROR, Error.NONE)),
            write.ready.eq(ends & wb.we),
            write.error.eq(Mux(has_failed, Error.BUS_ERROR, Error.NONE)),
        ]
        m.d.sync += write.response_valid.eq(write.ready & write.last)
        with m.If(~wb.cyc & (read.valid | write.valid)):
            m.d.sync += [
                wb.cyc.eq(1),
                wb.we.eq(writes_next),
                wb.adr.eq(Mux(writes_next, write.address, read.address)[byte_bits:]),
                reads_left.eq(read.beats),
                has_failed.eq(0),
            ]
        with m.If(ends):
            in_page = wb.adr[: _PAGE_BITS - byte_bits]
            m.d.sync += [
                wb.cyc.eq(~is_last),
                in_page.eq(in_page + 1),
                reads_left.eq(reads_left - 1),
                has_failed.eq(has_failed | wb.err),
            ]
        return m
