"""Bursts from the core's two readers become tagged memory reads."""

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec.depths import BURST_BEATS
from tpugen.spec.isa import WORD_BYTES
from tpugen_hdl.host.bus import HOST_ADDRESS_BITS, read_bus
from tpugen_hdl.host.rows import Cutter
from tpugen_hdl.pcie.reorder import ARRIVAL, STATUS, ReorderBuffer
from tpugen_hdl.pcie.tlp import memory_request, sender_signature
from tpugen_hdl.pipeline import fires, flow, select


class Reads(wiring.Component):
    """The readers take turns. A burst is one read, or two if requests may be only 128 bytes."""

    def __init__(self) -> None:
        super().__init__(
            {
                # The core's two read ports.
                "readers": In(read_bus(HOST_ADDRESS_BITS, WORD_BYTES)).array(2),
                "id": In(16),  # this function's own
                "max_read_request": In(3),  # as in configuration space
                "timeout": In(32),  # cycles after which a read fails
                "sender": Out(sender_signature()),  # the requests
                "arrivals": In(flow(ARRIVAL)),  # the words that answer them
                "status": Out(STATUS),  # for the hard block to report
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.cutter = cutter = Cutter(HOST_ADDRESS_BITS - 3, BURST_BEATS)
        m.submodules.reorder = reorder = ReorderBuffer()
        connect(m, flipped(self.arrivals), reorder.arrivals)
        readers, sender, run = list(self.readers), self.sender, cutter.o.payload

        served = Signal()  # the reader whose burst the cutter took last
        turn = Mux(select(~served, [reader.valid for reader in readers]), ~served, served)
        with m.If(fires(cutter.i)):
            m.d.sync += served.eq(turn)
        for number, reader in enumerate(readers):
            word = reorder.words.payload
            m.d.comb += [
                reader.ready.eq(cutter.i.ready & (turn == number)),
                reader.data_valid.eq(reorder.words.valid & (word.reader == number)),
                reader.data.eq(word.data),
                reader.error.eq(word.error),
            ]

        header = memory_request(
            m,
            Cat(C(0, 3), run.word),
            length=run.words << 1,
            first_enables=0b1111,
            last_enables=0b1111,
            tag=reorder.tag,
            requester=self.id,
        )
        m.d.comb += [
            cutter.i.valid.eq(readers[0].valid | readers[1].valid),
            cutter.i.payload.word.eq(select(turn, [reader.address[3:] for reader in readers])),
            cutter.i.payload.words.eq(select(turn, [reader.beats for reader in readers])),
            cutter.halved.eq(self.max_read_request == 0),
            sender.valid.eq(cutter.o.valid & reorder.has_room),
            sender.header.eq(header),
            cutter.o.ready.eq(sender.sent),
            self.status.eq(reorder.status),
            reorder.timeout.eq(self.timeout),
            reorder.asked.valid.eq(sender.sent),
            reorder.asked.payload.words.eq(run.words),
            reorder.asked.payload.reader.eq(served),
            reorder.asked.payload.dropped.eq(sender.dropped),
        ]
        return m
