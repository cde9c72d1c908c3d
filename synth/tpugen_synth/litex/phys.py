"""Builds the PHY and clocks between a DRAM's controller and its pins, or a model of the chip."""

from types import SimpleNamespace
from typing import Any

from litedram.phy import ECP5DDRPHY, HalfRateGENSDRPHY
from litedram.phy.dfi import Interface
from litedram.phy.model import SDRAM_VERBOSE_STD, SDRAMPHYModel, get_sdram_phy_settings
from litex.build.io import DDROutput
from litex.gen import LiteXModule
from litex.soc.cores.clock import ECP5PLL
from migen import Cat, ClockDomain, If, Instance, Mux, Record, Signal
from migen.genlib.resetsync import AsyncResetSynchronizer

from tpugen_synth.litex.ports import Ported
from tpugen_synth.pins import DRAM_PINS

_DATA_BITS = 16
_INIT_HZ = 25e6  # for the sequence that starts the ECP5's DLL
_KNOBS = ("_rdly_dq_rst", "_rdly_dq_inc", "_rdly_dq_bitslip_rst", "_rdly_dq_bitslip")
_EYES = ((1, range(2, 7)), (2, range(3)))  # each modelled lane's right bit slip, and its delays


def _pads(resource: str) -> Record:
    return Record([(pad, bits) for pad, (_, _, bits) in DRAM_PINS[resource].items()])


def pinned_phy(top: Ported, resource: str, hertz: float, oscillator_hz: float) -> Any:
    """Returns the real PHY, and gives `top` the pins and a PLL that makes its `sys` clock."""
    pads = _pads(resource)
    for pad in DRAM_PINS[resource]:
        getattr(pads, pad).name_override = f"pad_{pad}"
        top.ports.append(getattr(pads, pad))
    top.pll = pll = ECP5PLL()
    pll.register_clkin(top.port("oscillator"), oscillator_hz)
    top.cd_sys2x = double = ClockDomain("sys2x")
    if resource == "sdram":
        top.cd_chip = ClockDomain("chip", reset_less=True)
        pll.create_clkout(top.cd_sys, hertz, margin=0)
        pll.create_clkout(double, 2 * hertz, margin=0)
        pll.create_clkout(top.cd_chip, 2 * hertz, phase=180, margin=0, with_reset=False)
        top.specials += DDROutput(1, 0, pads.clk, top.cd_chip.clk)
        return HalfRateGENSDRPHY(pads, hertz)

    # The edge clock can be stopped, and the controller's is divided from it.
    phy = ECP5DDRPHY(pads, hertz)
    top.cd_free, top.cd_init = ClockDomain("free", reset_less=True), ClockDomain("init")
    pll.create_clkout(top.cd_free, 2 * hertz, margin=0, with_reset=False)
    pll.create_clkout(top.cd_init, _INIT_HZ, margin=0)
    stop, reset = phy.init.stop, phy.init.reset
    divider = {"p_DIV": "2.0", "i_ALIGNWD": 0, "i_RST": reset}
    top.specials += [
        Instance("ECLKSYNCB", i_ECLKI=top.cd_free.clk, i_STOP=stop, o_ECLKO=double.clk),
        Instance("CLKDIVF", i_CLKI=double.clk, o_CDIVX=top.cd_sys.clk, **divider),
        AsyncResetSynchronizer(top.cd_sys, ~pll.locked | reset),
    ]
    return phy


def modelled_phy(top: Ported, resource: str, chip: Any) -> Any:
    """Returns LiteDRAM's model of the chip, with the real PHY's latency.

    The model prints a line if a timing rule is broken.
    """
    top.comb += top.cd_sys.clk.eq(top.port("oscillator"))
    # It rounds a clock and each wait down to picoseconds, which agree only if a clock is whole.
    phases = int(chip.rate.partition(":")[2])
    picoseconds = int(1e12 / chip.clk_freq / phases) + 0.01
    checked = {"clk_freq": 1e12 / picoseconds / phases, "verbosity": SDRAM_VERBOSE_STD}
    if resource == "sdram":
        settings = HalfRateGENSDRPHY(_pads(resource), chip.clk_freq).settings
        return SDRAMPHYModel(chip, settings, **checked)
    real = ECP5DDRPHY(_pads(resource), chip.clk_freq).settings
    settings = get_sdram_phy_settings(chip.memtype, _DATA_BITS, chip.clk_freq)
    for name in ("read_latency", "read_leveling", "bitslips", "delays"):
        setattr(settings, name, getattr(real, name))
    return _Skewed(SDRAMPHYModel(chip, settings, **checked))


class _Skewed(LiteXModule):
    """Gives a model the real PHY's read delays. A lane reads zeros until its own are right."""

    def __init__(self, model: Any) -> None:
        self.model, self.settings, first = model, model.settings, model.dfi.p0
        sizes = (len(x) for x in (first.address, first.bank, first.cs_n, first.wrdata))
        self.dfi = Interface(*sizes, len(model.dfi.phases))
        self._dly_sel = SimpleNamespace(storage=Signal(len(_EYES)))
        self._burstdet_clr = SimpleNamespace(re=Signal())
        self._burstdet_seen = SimpleNamespace(status=Signal(len(_EYES), reset=2 ** len(_EYES) - 1))
        for knob in _KNOBS:
            setattr(self, knob, SimpleNamespace(re=Signal()))
        is_right = [self._is_right(lane, *eye) for lane, eye in enumerate(_EYES)]
        for own, inner in zip(self.dfi.phases, model.dfi.phases, strict=True):
            parts = (inner.rddata[start : start + 8] for start in range(0, len(inner.rddata), 8))
            seen = (Mux(is_right[n % len(_EYES)], part, 0) for n, part in enumerate(parts))
            self.comb += [*own.connect(inner, omit={"rddata"}), own.rddata.eq(Cat(*seen))]

    def _is_right(self, lane: int, right_slip: int, delays: range) -> Any:
        delay, slip = Signal(max=self.settings.delays), Signal(max=self.settings.bitslips)
        changes = (delay.eq(0), delay.eq(delay + 1), slip.eq(0), slip.eq(slip + 1))
        for knob, change in zip(_KNOBS, changes, strict=True):
            self.sync += If(self._dly_sel.storage[lane] & getattr(self, knob).re, change)
        return (slip == right_slip) & (delay >= delays.start) & (delay < delays.stop)
