"""Makes the core's clock from a board's oscillator."""

import itertools
from collections.abc import Iterator

from amaranth import C, Instance, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.errors import InputError

Dividers = tuple[int, int, int]  # of the input, the feedback and the output


class NoPll(wiring.Component):
    """Passes the oscillator through."""

    def __init__(self) -> None:
        super().__init__({"oscillator": In(1), "clock": Out(1), "locked": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.d.comb += [self.clock.eq(self.oscillator), self.locked.eq(1)]
        return m


class Pll(NoPll):
    """Takes the first of its chip's `settings` that makes exactly the clock."""

    def __init__(self, oscillator_mhz: float, clock_mhz: float) -> None:
        self.dividers = self.dividers_for(oscillator_mhz, clock_mhz)
        self._rates = oscillator_mhz, clock_mhz
        super().__init__()

    @classmethod
    def dividers_for(cls, oscillator_mhz: float, clock_mhz: float) -> Dividers:
        made = dict(reversed([*cls.settings(oscillator_mhz)]))
        if clock_mhz not in made:
            whole = (mhz for mhz in made if mhz.is_integer())
            nearest = sorted(sorted(whole, key=lambda mhz: abs(mhz - clock_mhz))[:2])
            raise InputError(
                f"the PLL cannot make {clock_mhz} MHz from {oscillator_mhz:g} MHz; the nearest "
                f"that it can are {' and '.join(f'{mhz:g}' for mhz in nearest)}"
            )
        return made[clock_mhz]

    @staticmethod
    def settings(oscillator_mhz: float) -> Iterator[tuple[float, Dividers]]:
        """Yields each clock that the PLL can make, with its dividers, the best ways first."""
        raise NotImplementedError


class Ecp5Pll(Pll):
    """One output feeds back at the reference's rate, and a second divides the VCO to the clock."""

    @staticmethod
    def settings(oscillator_mhz: float) -> Iterator[tuple[float, Dividers]]:
        references = range(1, int(oscillator_mhz // 10) + 1)  # of 10 MHz or more
        for low, high in ((450, 750), (400, 800)):  # the VCO keeps clear of its limits if it can
            for divider, feedback in itertools.product(references, range(1, 129)):
                if low <= (vco := oscillator_mhz * feedback / divider) <= high:
                    yield from ((vco / n, (divider, feedback, n)) for n in range(2, 129))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        feedback, (divider, multiplier, output) = Signal(), self.dividers
        unused = ("RST", "STDBY", "PHASESEL0", "PHASESEL1", "PLLWAKESYNC", "ENCLKOP", "ENCLKOS")
        m.submodules.pll = Instance(
            "EHXPLLL",
            a_FREQUENCY_PIN_CLKI=f"{self._rates[0]:g}",
            a_FREQUENCY_PIN_CLKOS=f"{self._rates[1]:g}",
            a_ICP_CURRENT="12",
            a_LPF_RESISTOR="8",
            a_MFG_ENABLE_FILTEROPAMP="1",
            a_MFG_GMCREF_SEL="2",
            p_FEEDBK_PATH="CLKOP",
            p_CLKI_DIV=divider,
            p_CLKFB_DIV=1,
            p_CLKOP_ENABLE="ENABLED",
            p_CLKOP_DIV=multiplier,
            p_CLKOP_CPHASE=multiplier - 1,
            p_CLKOS_ENABLE="ENABLED",
            p_CLKOS_DIV=output,
            p_CLKOS_CPHASE=output - 1,
            i_CLKI=self.oscillator,
            i_CLKFB=feedback,
            o_CLKOP=feedback,
            o_CLKOS=self.clock,
            o_LOCK=self.locked,
            **{f"i_{name}": 0 for name in unused},
        )
        return m


class GowinPll(Pll):
    """The GW2A's rPLL feeds its output back, so the last divider only sets the VCO's rate."""

    @staticmethod
    def settings(oscillator_mhz: float) -> Iterator[tuple[float, Dividers]]:
        references = range(1, int(oscillator_mhz // 3) + 1)  # of 3 MHz or more
        outputs = (2, 4, 8, 16, 32, 48, 64, 80, 96, 112, 128)
        for dividers in itertools.product(references, range(1, 65), outputs):
            clock = oscillator_mhz * dividers[1] / dividers[0]
            if 500 <= clock * dividers[2] <= 1250:
                yield clock, dividers

    def elaborate(self, platform: object) -> Module:
        m = Module()
        divider, multiplier, output = self.dividers
        unused = {"RESET": 1, "RESET_P": 1, "CLKFB": 1, "FBDSEL": 6, "IDSEL": 6, "ODSEL": 6}
        unused |= {"PSDA": 4, "DUTYDA": 4, "FDLY": 4}
        m.submodules.pll = Instance(
            "rPLL",
            p_DEVICE="GW2A-18C",
            p_FCLKIN=f"{self._rates[0]:g}",
            p_IDIV_SEL=divider - 1,
            p_FBDIV_SEL=multiplier - 1,
            p_ODIV_SEL=output,
            i_CLKIN=self.oscillator,
            o_CLKOUT=self.clock,
            o_LOCK=self.locked,
            **{f"i_{name}": C(0, bits) for name, bits in unused.items()},
        )
        return m


class XilinxPll(Pll):
    """Uses the 7 series's PLL, and a buffer that takes its output to the whole chip."""

    @staticmethod
    def settings(oscillator_mhz: float) -> Iterator[tuple[float, Dividers]]:
        references = range(1, int(oscillator_mhz // 19) + 1)  # of 19 MHz or more
        for divider, feedback in itertools.product(references, range(2, 65)):
            if 800 <= (vco := oscillator_mhz * feedback / divider) <= 1600:
                yield from ((vco / n, (divider, feedback, n)) for n in range(2, 129))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        feedback, unbuffered, (divider, multiplier, output) = Signal(), Signal(), self.dividers
        m.submodules.pll = Instance(
            "PLLE2_BASE",
            p_CLKIN1_PERIOD=1000 / self._rates[0],
            p_DIVCLK_DIVIDE=divider,
            p_CLKFBOUT_MULT=multiplier,
            p_CLKOUT0_DIVIDE=output,
            i_CLKIN1=self.oscillator,
            i_CLKFBIN=feedback,
            i_RST=0,
            i_PWRDWN=0,
            o_CLKFBOUT=feedback,
            o_CLKOUT0=unbuffered,
            o_LOCKED=self.locked,
        )
        m.submodules.buffer = Instance("BUFG", i_I=unbuffered, o_O=self.clock)
        return m
