"""Joins a board's top level to LiteX's modules: on the chip's pins, or in a simulation."""

import contextlib
from collections.abc import Mapping
from typing import Any

from amaranth import Elaboratable, Instance, Module, Signal, Value
from amaranth.build import Platform, ResourceError
from amaranth.lib import io, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.errors import InputError
from tpugen_hdl.parts import ports_of
from tpugen_hdl.verilog import TOP
from tpugen_synth import pins
from tpugen_synth.boards import Board
from tpugen_synth.drams import DRAMS
from tpugen_synth.litex import DRAM, ETHERNET
from tpugen_synth.top import BoardTop

Pins = dict[str, Any]  # an `Instance`'s keyword arguments


def _add_litex(m: Module, top: BoardTop, dram: Pins, ethernet: Pins | None) -> None:
    def facing(prefix: str) -> Pins:
        return {
            f"{'o' if flow == In else 'i'}_{name.removeprefix(prefix)}": value
            for name, (value, flow) in ports_of(top).items()
            if name.startswith(prefix)
        } | {"i_core_clock": top.clock}

    sys_clock = Signal(name="sys_clock")
    m.submodules.litedram = Instance(DRAM, o_sys_clock=sys_clock, **facing("dram_"), **dram)
    if ethernet is not None:
        own = facing("network_") | ethernet
        m.submodules.liteeth = Instance(ETHERNET, i_sys_clock=sys_clock, **own)


class Pinned(Elaboratable):
    """Puts the Verilog of `top` on the pins that amaranth-boards gives it."""

    def __init__(self, board: Board, top: BoardTop) -> None:
        self._board, self._top = board, top

    def elaborate(self, platform: Platform) -> Module:
        m, board, top = Module(), self._board, self._top
        uart = self._request(platform, "uart")
        m.submodules.oscillator = oscillator = io.Buffer(
            "i", self._request(platform, platform.default_clk)
        )
        m.submodules.rx = rx = io.Buffer("i", uart.rx)
        m.submodules.tx = tx = io.Buffer("o", uart.tx)
        m.d.comb += [top.oscillator.eq(oscillator.i), top.rx.eq(rx.i), tx.o.eq(top.tx)]
        ports = ports_of(top).items()
        m.submodules.board = Instance(
            TOP, *(("i" if flow == In else "o", name, value) for name, (value, flow) in ports)
        )
        if board.dram:
            resource, ethernet = DRAMS[board.dram].resource, None
            dram = self._pads(platform, resource, pins.DRAM_PINS[resource])
            if board.address:
                ethernet = self._pads(platform, pins.ETHERNET_RESOURCE, pins.ETHERNET_PINS)
                platform.add_clock_constraint(ethernet["i_pad_rx_clk"], pins.ETHERNET_HZ)
            _add_litex(m, top, dram | {"i_oscillator": oscillator.i}, ethernet)
        self._add_leds(m, platform, top.leds)
        return m

    def _request(self, platform: Platform, resource: str) -> Any:
        try:
            return platform.request(resource, dir="-")
        except ResourceError as error:
            raise InputError(f"{self._board.name} needs its `{resource}` pins: {error}") from None

    def _pads(
        self, platform: Platform, resource: str, names: Mapping[str, tuple[str, str, int]]
    ) -> Pins:
        """Returns a resource's pins as the keyword arguments of a LiteX module's `Instance`.

        LiteX drives the pins at their own levels, and drives only one pin of a differential pair.
        """
        ports, pads = self._request(platform, resource), {}
        for pad, (way, name, bits) in names.items():
            port: Any = getattr(ports, name, ())
            if len(port) != bits:
                raise InputError(
                    f"{self._board.name}'s `{resource}` has {len(port)} `{name}` pins, not {bits}"
                )
            pads[f"{way}_pad_{pad}"] = port.p if isinstance(port, io.DifferentialPort) else port.io
        return pads

    def _add_leds(self, m: Module, platform: Platform, lights: Value) -> None:
        free: list[io.PortLike] = []
        for key in [key for key in platform.resources if key[0] in ("led", "rgb_led")]:
            if len(free) < len(lights):
                with contextlib.suppress(ResourceError):  # the UART has its pin
                    port = platform.request(*key, dir="-")
                    free.append(port if key[0] == "led" else port.g)
        for number, (port, lit) in enumerate(zip(free, lights, strict=False)):
            m.submodules[f"led{number}"] = led = io.Buffer("o", port)
            m.d.comb += led.o.eq(lit)


class Simulated(wiring.Component):
    """Joins a board to LiteX's models of its DRAM chip and its Ethernet PHY, if it has them."""

    def __init__(self, board: Board, top: BoardTop) -> None:
        self._board, self._top = board, top
        members = {
            "oscillator": In(1),  # the core's clock
            "dram_clock": In(1),  # that of the DRAM's controller, and of the Ethernet port
            "rx": In(1, init=1),  # the serial line from the host
            "tx": Out(1, init=1),  # and to it
        }
        ways = {"i": In, "o": Out}
        super().__init__(members | {n: ways[w](bits) for n, (w, bits) in pins.MODEL_PINS.items()})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.board = top = self._top
        m.d.comb += [top.oscillator.eq(self.oscillator), top.rx.eq(self.rx), self.tx.eq(top.tx)]
        if self._board.dram:
            phy = {f"{way}_{n}": getattr(self, n) for n, (way, _) in pins.MODEL_PINS.items()}
            _add_litex(
                m, top, {"i_oscillator": self.dram_clock}, phy if self._board.address else None
            )
        return m
