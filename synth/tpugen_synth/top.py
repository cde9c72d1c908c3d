"""A board's top level: the clock, the reset, the status LEDs and the shell."""

from amaranth import Cat, ClockDomain, Elaboratable, Instance, Module, Mux, Signal, Value
from amaranth.build import Platform
from amaranth.lib import io, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from tpugen.spec.config import Config
from tpugen_hdl.uart.shell import UartShell
from tpugen_hdl.verilog import TOP
from tpugen_synth.boards import Board
from tpugen_synth.pll import NoPll

RESET_CYCLES = 255  # from the PLL's lock
_LEDS = 4


class BoardTop(wiring.Component):
    """The LEDs show, in order: a heartbeat, the core at work, a good frame, and a bad one."""

    def __init__(self, board: Board, config: Config, pll: NoPll, divisor: int) -> None:
        self.pll, self.clock_hz = pll, board.clock_mhz * 1_000_000
        self.shell = UartShell(
            config, ram_bytes=board.ram_bytes, clock_hz=self.clock_hz, divisor=divisor
        )
        super().__init__(
            {"oscillator": In(1), "rx": In(1, init=1), "tx": Out(1, init=1), "leds": Out(_LEDS)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.pll, m.submodules.shell = pll, shell = self.pll, self.shell
        m.domains.sync = sync = ClockDomain(local=True)
        m.domains.start = start = ClockDomain(reset_less=True, local=True)
        locked = Signal()
        waited = Signal(range(RESET_CYCLES + 1))
        in_reset = Signal(init=1)
        m.submodules.locked = FFSynchronizer(pll.locked, locked, o_domain="start")
        m.d.start += [
            waited.eq(Mux(locked, waited + (waited != RESET_CYCLES), 0)),
            in_reset.eq(waited != RESET_CYCLES),
        ]
        m.d.comb += [
            pll.oscillator.eq(self.oscillator),
            start.clk.eq(pll.clock),
            sync.clk.eq(pll.clock),
            sync.rst.eq(in_reset),
            shell.rx.eq(self.rx),
            self.tx.eq(shell.tx),
        ]

        ticks = Signal(self.clock_hz.bit_length())
        m.d.sync += ticks.eq(ticks + 1)
        blinks = [
            _stretched(m, e, ticks[-4]) for e in (shell.working, shell.accepted, shell.rejected)
        ]
        m.d.comb += self.leds.eq(Cat(ticks[-1], blinks))
        return m


def _stretched(m: Module, event: Value, slow_wave: Value) -> Value:
    """High from `event` until the wave has fallen and risen again, which an eye can see."""
    lit, dimming = Signal(name="lit"), Signal(name="dimming")
    with m.If(event):
        m.d.sync += [lit.eq(1), dimming.eq(0)]
    with m.Elif(~slow_wave):
        m.d.sync += dimming.eq(1)
    with m.Elif(dimming):
        m.d.sync += lit.eq(0)
    return lit


class Pinned(Elaboratable):
    """The Verilog of a `BoardTop`, on the pins that amaranth-boards gives it."""

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        uart = platform.request("uart", dir="-")
        m.submodules.oscillator = oscillator = io.Buffer(
            "i", platform.request(platform.default_clk, dir="-")
        )
        m.submodules.rx = rx = io.Buffer("i", uart.rx)
        m.submodules.tx = tx = io.Buffer("o", uart.tx)
        leds = Signal(_LEDS)
        m.submodules.board = Instance(
            TOP, i_oscillator=oscillator.i, i_rx=rx.i, o_tx=tx.o, o_leds=leds
        )
        found = [key for key in platform.resources if key[0] in ("led", "rgb_led")]
        for number, (key, lit) in enumerate(zip(found, leds, strict=False)):
            pins = platform.request(*key, dir="-")
            m.submodules[f"led{number}"] = led = io.Buffer("o", pins if key[0] == "led" else pins.g)
            m.d.comb += led.o.eq(lit)
        return m
