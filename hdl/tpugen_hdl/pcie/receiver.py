"""Takes TLPs apart."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.host.bus import Error
from tpugen_hdl.pcie.reorder import ARRIVAL, TAG_BITS
from tpugen_hdl.pcie.tlp import COMPLETION, REQUEST, Kind, Status, swapped, tlp_stream
from tpugen_hdl.pipeline import flow, named

OPENING = data.StructLayout({"header": REQUEST, "first_dword": 32})


class Receiver(wiring.Component):
    """Shows the completer how each TLP begins, and picks out the answers to the core's reads."""

    def __init__(self) -> None:
        super().__init__(
            {
                "rx": In(tlp_stream()),  # from the hard block
                "spoiled": In(1),  # with a last beat: take that TLP as poisoned
                "room": In(1),  # the completer could reply to one more request
                "id": In(16),  # this function's own
                # Each TLP's header and first DW, after its last beat.
                "opening": Out(flow(OPENING)),
                "arrivals": Out(flow(ARRIVAL)),  # the words that answer this function's reads
                "foreign": Out(1),  # pulses at a completion that can be for none of them
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rx, header = self.rx, self.opening.payload.header
        takes = named(m, rx.tvalid & rx.tready, "takes")
        beat = Signal(range(4))  # it stops at 3
        previous = Signal(32, reset_less=True)
        m.d.comb += rx.tready.eq(self.room)
        m.d.sync += self.opening.valid.eq(takes & rx.tlast)
        with m.If(takes):
            m.d.sync += [beat.eq(Mux(rx.tlast, 0, beat + (beat != 3))), previous.eq(rx.tdata[32:])]
            for number in range(2):
                with m.If(beat == number):
                    m.d.sync += header.as_value().word_select(number, 64).eq(swapped(rx.tdata))
            with m.If(beat == 1 + header.long):
                dword = Mux(header.long, rx.tdata[:32], rx.tdata[32:])
                m.d.sync += self.opening.payload.first_dword.eq(dword)
            with m.If(self.spoiled & rx.tlast):
                m.d.sync += header.poisoned.eq(1)

        answer, arrival = COMPLETION(header.as_value()[: COMPLETION.size]), self.arrivals.payload
        unused_bits = Cat(answer.prefix, answer.tag[TAG_BITS:], answer.tag_bit8, answer.tag_bit9)
        ours = (answer.kind == Kind.COMPLETION) & (answer.requester == self.id) & (unused_bits == 0)
        failed = answer.status != Status.SUCCESS
        # Reads are of whole words and may be split only at multiples of 64 bytes, so with a header
        # of three DWs a word always straddles two beats. `length` tells data from a digest.
        words = Signal(len(answer.length) - 1)
        has_word = takes & (beat >= 2) & answer.has_data & (words < answer.length[1:])
        m.d.sync += words.eq(Mux(beat >= 2, words + has_word, 0))
        whole_words = answer.byte_count[:3] == 0
        good_word = has_word & whole_words
        is_usable = ours & (failed | (answer.has_data & whole_words))
        is_completion = answer.kind.matches(Kind.COMPLETION, Kind.LOCKED_COMPLETION)
        m.d.comb += self.foreign.eq(self.opening.valid & is_completion & ~is_usable)
        is_bad = answer.poisoned | failed | (self.spoiled & rx.tlast)
        m.d.sync += [
            self.arrivals.valid.eq(ours & Mux(failed, self.opening.valid, good_word)),
            arrival.tag.eq(answer.tag),
            arrival.left.eq(answer.byte_count[3:] - words),
            arrival.data.eq(Cat(previous, rx.tdata[:32])),
            arrival.refusal.eq(failed),
            arrival.first.eq(failed | (words == 0)),
            arrival.error.eq(Mux(is_bad, Error.BUS_ERROR, Error.NONE)),
        ]
        with m.If(failed & (answer.status != Status.COMPLETER_ABORT)):  # reserved values too
            m.d.sync += arrival.error.eq(Error.UNSUPPORTED_REQUEST)
        return m
