"""Gathers words into instructions, checks them, and hands each to its unit's queue."""

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import isa, latencies
from tpugen.spec.config import Config
from tpugen.spec.encoding import format_of
from tpugen.spec.faults import Cause
from tpugen_hdl.control.fetch import WORD
from tpugen_hdl.control.legality import WORD_BITS, is_legal
from tpugen_hdl.host.bus import cause_of
from tpugen_hdl.pipeline import delayed, require_depth, split
from tpugen_hdl.unit import view_as


class Decoder(wiring.Component):
    """Takes two cycles a word and three more an instruction, strictly in program order."""

    def __init__(self, config: Config) -> None:
        self.config, self._kinds = config, isa.instructions(config)
        self._most_words = max(format_of(kind, config).words for kind in self._kinds)
        members = {
            "words": In(stream.Signature(WORD)),  # of the program
            "fetch_fault": In(Cause),  # why no more words will come
            "instruction": Out(WORD_BITS * self._most_words),  # the one in hand
            "index": Out(isa.INDEX_BITS),  # how many were dispatched before it
            "room": In(isa.token_bits(config)),  # a bit for each queue that can take it
            "offered": Out(isa.token_bits(config)),  # a queue's bit pulses to hand it over
            "units_idle": In(1),  # all that was handed over has finished
            "mark": Out(1),  # pulses at an INTERRUPT
            "halt": Out(1),  # rises at the HALT
            "fault": Out(Cause),  # why the instruction in hand stops the run
        }
        if config.vector:
            members |= {
                "scalar_start": Out(1),  # pulses to have the scalar unit execute it
                "scalar_done": In(1),  # pulses when it has
            }
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        held = Signal.like(self.instruction, reset_less=True, name="held")
        m.d.comb += self.instruction.eq(held)
        taken = Signal(range(self._most_words + 1))  # words of the instruction in hand
        length, legal, unit = self._classify(m)
        word = view_as(isa.CheckConfig, self.config, held).word
        is_ours = delayed(m, word == isa.configuration_word(self.config), name="is_ours")

        def proceed() -> None:
            m.d.sync += [self.index.eq(self.index + 1), taken.eq(0)]
            m.next = "TAKE"

        m.d.sync += [self.mark.eq(0), self.offered.eq(0)]
        m.d.sync += [self.scalar_start.eq(0)] if self.config.vector else []
        require_depth("TAKE with COUNT", built=2, stated=latencies.DECODE_WORD)
        require_depth("CHECK to HAND_OVER", built=3, stated=latencies.DECODE)
        with m.FSM():
            with m.State("TAKE"):
                self._take_word(m, held, taken)
            with m.State("COUNT"):
                with m.If(taken == length):
                    m.next = "CHECK"
                with m.Else():
                    m.next = "TAKE"
            with m.State("CHECK"):
                with m.If(~legal):
                    self._fail(m, Cause.ILLEGAL_INSTRUCTION)
                with m.Elif(unit.any()):
                    m.next = "QUEUE"
                with m.Elif(self._is(isa.CheckConfig) & ~is_ours):
                    self._fail(m, Cause.WRONG_CONFIGURATION)
                with m.Elif(self._is(isa.Nop, isa.CheckConfig)):
                    proceed()
                self._pass_to_scalar_unit(m, isa.SetScalar, isa.Jump)
                with m.Else():
                    m.next = "BARRIER"
            with m.State("QUEUE"):
                m.d.sync += self.offered.eq(unit & self.room)
                with m.If((unit & self.room).any()):
                    m.next = "HAND_OVER"
            with m.State("HAND_OVER"):
                proceed()
            with m.State("BARRIER"), m.If(self.units_idle):
                with m.If(self._is(isa.Halt)):
                    m.d.sync += self.halt.eq(1)
                    m.next = "STOPPED"
                self._pass_to_scalar_unit(m, isa.LoadScalar)
                with m.Else():
                    m.d.sync += self.mark.eq(self._is(isa.Interrupt))
                    proceed()
            with m.State("STOPPED"):
                pass
            if self.config.vector:
                with m.State("SCALAR"):
                    with m.If(self.scalar_done):
                        proceed()
                    with m.Elif(self.fetch_fault == Cause.JUMP_RANGE):
                        self._fail(m, Cause.JUMP_RANGE)
        return m

    def _is(self, *families: type[isa.Instruction]) -> Value:
        """Returns whether the instruction is of that kind.

        It holds from CHECK on, if it is legal.
        """
        kinds = zip(self._kinds, self._legal_as, strict=True)
        return Cat(legal for kind, legal in kinds if issubclass(kind, families)).any()

    def _fail(self, m: Module, cause: Cause | Value) -> None:
        m.d.sync += self.fault.eq(cause)
        m.next = "STOPPED"

    def _pass_to_scalar_unit(self, m: Module, *families: type[isa.Instruction]) -> None:
        """Adds a branch to the caller's `If`, on a core that has such instructions."""
        if self.config.vector:
            with m.Elif(self._is(*families)):
                m.d.sync += self.scalar_start.eq(1)
                m.next = "SCALAR"

    def _take_word(self, m: Module, held: Signal, taken: Signal) -> None:
        arriving = self.words.payload
        m.d.comb += self.words.ready.eq(1)
        for number, word in enumerate(split(held, WORD_BITS)):
            with m.If(taken == number):
                m.d.sync += word.eq(arriving.data)
        with m.If(self.words.valid & arriving.error.any()):
            self._fail(m, cause_of(arriving.error))
        with m.Elif(self.words.valid):
            m.d.sync += taken.eq(taken + 1)
            m.next = "COUNT"
        with m.Elif(self.fetch_fault != Cause.NONE):
            self._fail(m, self.fetch_fault)

    def _classify(self, m: Module) -> tuple[Value, Value, Value]:
        """Finds the instruction's length in words, and a cycle later its legality and its unit."""
        length = Signal(range(self._most_words + 1), init=1)
        self._legal_as = legal_as = Signal(len(self._kinds), name="legal_as")
        unit = Signal(len(self.room))
        m.d.sync += [legal_as.eq(0), unit.eq(0)]
        with m.Switch(self.instruction[: isa.OPCODE_BITS]):
            for kind, legal in zip(self._kinds, legal_as, strict=True):
                with m.Case(kind.opcode):
                    m.d.comb += length.eq(format_of(kind, self.config).words)
                    m.d.sync += legal.eq(is_legal(kind, self.config, self.instruction))
                    if issubclass(kind, isa.Queued):
                        m.d.sync += unit.eq(1 << kind.unit)
        return length, legal_as.any(), unit
