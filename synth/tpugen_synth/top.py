"""Builds a board's top level: the clock, the reset, the status LEDs and the shell."""

from amaranth import Cat, ClockDomain, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out, connect, flipped

from tpugen.spec.config import Config
from tpugen_hdl.uart.shell import UartShell
from tpugen_synth.boards import Board
from tpugen_synth.pll import NoPll

RESET_CYCLES = 255  # from the PLL's lock
_RESET_STAGES = 3  # from the PLL in its corner to the middle of the chip
_LEDS = 4


class BoardTop(wiring.Component):
    """The LEDs show, in order: a heartbeat, the core at work, a good frame, and a bad one."""

    def __init__(self, board: Board, config: Config, pll: NoPll, divisor: int) -> None:
        self.pll, self.clock_hz = pll, board.clock_mhz * 1_000_000
        self.shell = shell = UartShell(
            config,
            ram_bytes=board.memory_bytes,
            clock_hz=self.clock_hz,
            divisor=divisor,
            dram=board.ram_speed if board.dram else None,
            network=bool(board.address),
        )
        members = {
            "oscillator": In(1),  # the board's own
            "clock": Out(1),  # the core's, made from that
            "leds": Out(_LEDS),  # lit while high
        }
        passed_on = ("rx", "tx", "dram", "dram_state", "network")
        self._passed_on = {n: x for n, x in shell.signature.members.items() if n in passed_on}
        super().__init__(members | self._passed_on)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.pll, m.submodules.shell = pll, shell = self.pll, self.shell
        m.domains.sync = sync = ClockDomain(local=True)
        m.domains.start = start = ClockDomain(reset_less=True, local=True)
        locked = Signal()
        waited = Signal(range(RESET_CYCLES + 1))
        in_reset = Signal(_RESET_STAGES, init=-1)
        m.submodules.locked = FFSynchronizer(pll.locked, locked, o_domain="start")
        m.d.start += [
            waited.eq(Mux(locked, waited + (waited != RESET_CYCLES), 0)),
            in_reset.eq(Cat(waited != RESET_CYCLES, in_reset)),
        ]
        m.d.comb += [
            pll.oscillator.eq(self.oscillator),
            start.clk.eq(pll.clock),
            sync.clk.eq(pll.clock),
            sync.rst.eq(in_reset[-1]),
            self.clock.eq(pll.clock),
        ]
        for name, member in self._passed_on.items():
            inner, outer = getattr(shell, name), getattr(self, name)
            if member.is_signature:
                connect(m, inner, flipped(outer))
            else:
                m.d.comb += inner.eq(outer) if member.flow == In else outer.eq(inner)

        ticks = Signal(self.clock_hz.bit_length())
        m.d.sync += ticks.eq(ticks + 1)
        blinks = [
            _stretched(m, e, ticks[-4]) for e in (shell.working, shell.accepted, shell.rejected)
        ]
        m.d.comb += self.leds.eq(Cat(ticks[-1], blinks))
        return m


def _stretched(m: Module, event: Value, slow_wave: Value) -> Value:
    """Returns a signal that is high from `event` until the wave has fallen and risen again.

    That is long enough for an eye to see.
    """
    lit, dimming = Signal(name="lit"), Signal(name="dimming")
    with m.If(event):
        m.d.sync += [lit.eq(1), dimming.eq(0)]
    with m.Elif(~slow_wave):
        m.d.sync += dimming.eq(1)
    with m.Elif(dimming):
        m.d.sync += lit.eq(0)
    return lit
