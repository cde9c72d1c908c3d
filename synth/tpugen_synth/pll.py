"""From a board's oscillator to the core's clock."""

import itertools

from amaranth import Instance, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.errors import InputError


class NoPll(wiring.Component):
    """Passes the oscillator through."""

    def __init__(self) -> None:
        super().__init__({"oscillator": In(1), "clock": Out(1), "locked": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.d.comb += [self.clock.eq(self.oscillator), self.locked.eq(1)]
        return m


class Ecp5Pll(NoPll):
    """One output feeds back at the oscillator's rate, and a second divides the VCO to the clock."""

    def __init__(self, oscillator_mhz: float, clock_mhz: float) -> None:
        super().__init__()
        self._rates = oscillator_mhz, clock_mhz
        for self.feedback, self.output in itertools.product(range(1, 129), repeat=2):
            vco = oscillator_mhz * self.feedback
            if 450 <= vco <= 750 and vco == clock_mhz * self.output:  # its range is 400 to 800
                return
        raise InputError(f"the PLL cannot make {clock_mhz} MHz from {oscillator_mhz:g} MHz")

    def elaborate(self, platform: object) -> Module:
        m = Module()
        feedback = Signal()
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
            p_CLKI_DIV=1,
            p_CLKFB_DIV=1,
            p_CLKOP_ENABLE="ENABLED",
            p_CLKOP_DIV=self.feedback,
            p_CLKOP_CPHASE=self.feedback - 1,
            p_CLKOS_ENABLE="ENABLED",
            p_CLKOS_DIV=self.output,
            p_CLKOS_CPHASE=self.output - 1,
            i_CLKI=self.oscillator,
            i_CLKFB=feedback,
            o_CLKOP=feedback,
            o_CLKOS=self.clock,
            o_LOCK=self.locked,
            **{f"i_{name}": 0 for name in unused},
        )
        return m
