"""Fetches instructions for a core whose programs can jump."""

from amaranth import Module, Mux, ResetInserter, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, connect, flipped
from amaranth.utils import exact_log2

from tpugen.spec import depths, latencies
from tpugen.spec.faults import Cause
from tpugen.spec.isa import INDEX_BITS
from tpugen_hdl.control.fetch import Fetcher, fetch_members
from tpugen_hdl.pipeline import fires, require_depth, tally

JUMP = stream.Signature(signed(INDEX_BITS + 1))  # words from the last one taken to the target
_BURST_BITS = exact_log2(depths.FETCH_BURST)


class JumpingFetcher(wiring.Component):
    """Resets a `Fetcher` at each jump, and starts it again at the burst that has the target.

    It first lets the read-ahead come to rest. Then no answer is owed to the old fetcher, and the
    bytes that a program reads do not depend on timing. A jump outside the program is never taken.
    """

    def __init__(self, port_bytes: int, *, in_block_ram: bool = False) -> None:
        self._port_bytes, self._in_block_ram = port_bytes, in_block_ram
        members = {"jump": In(JUMP)}  # no word may be taken while one is offered
        super().__init__(fetch_members(port_bytes) | members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        restarts = Signal()
        fetcher = Fetcher(self._port_bytes, in_block_ram=self._in_block_ram)
        m.submodules.fetcher = ResetInserter(restarts)(fetcher)
        connect(m, fetcher.host, flipped(self.host))
        request, beat, words = fetcher.host.request, fetcher.host.beat, fetcher.words
        answered = beat.valid & beat.payload.last
        most_bursts = depths.FETCH_WORDS // depths.FETCH_BURST
        owed = tally(m, most_bursts, up=fires(request), down=answered, name="owed")

        position = Signal(INDEX_BITS)  # of the next word that the fetcher gives
        target = Signal(signed(INDEX_BITS + 2))
        outside = Signal()
        target_burst = target & -depths.FETCH_BURST
        m.d.sync += [position.eq(position + fires(words)), restarts.eq(0)]
        m.d.comb += [
            fetcher.program.eq(self.program),
            fetcher.first_word.eq(target_burst),
            self.words.payload.eq(words.payload),
            self.fault.eq(Mux(outside, Cause.JUMP_RANGE, fetcher.fault)),
        ]
        require_depth("RUN with CHECK", built=2, stated=latencies.JUMP_CHECK)
        with m.FSM():
            with m.State("RUN"):
                m.d.comb += [self.words.valid.eq(words.valid), words.ready.eq(self.words.ready)]
                with m.If(self.jump.valid):
                    m.d.sync += target.eq(position - 1 + self.jump.payload)
                    m.next = "CHECK"
            with m.State("CHECK"):
                m.d.sync += outside.eq((target < 0) | (target >= self.program.words))
                m.next = "SETTLE"
            with m.State("SETTLE"), m.If(~outside & (owed == 0) & ~request.valid):
                m.d.sync += [restarts.eq(1), position.eq(target_burst)]
                m.next = "RESTART"
            with m.State("RESTART"):
                m.d.comb += self.jump.ready.eq(1)
                m.next = "SKIP"
            with m.State("SKIP"):
                with m.If(position[:_BURST_BITS] != target[:_BURST_BITS]):
                    m.d.comb += words.ready.eq(1)
                with m.Else():
                    m.next = "RUN"
        return m
