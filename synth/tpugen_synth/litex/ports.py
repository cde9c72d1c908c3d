"""Holds what the DRAM and Ethernet modules share: named ports, and the core's clock."""

from typing import Any

from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from migen import ClockDomain, Signal


class Ported(LiteXModule):
    """Forms a top module whose `sys` clock domain is unrelated to its `core` domain."""

    def __init__(self) -> None:
        self.ports: list[Signal] = []
        self.cd_sys, self.cd_core = ClockDomain("sys"), ClockDomain("core", reset_less=True)
        self.comb += self.cd_core.clk.eq(self.port("core_clock"))

    def port(self, name: str, bits: int = 1) -> Signal:
        self.ports.append(signal := Signal(bits, name_override=name))
        return signal

    def crossing(self, layout: list[tuple[str, int]], depth: int, *, to: str) -> Any:
        """Returns a FIFO into the clock domain `to` from the other domain."""
        source = "core" if to == "sys" else "sys"
        fifo = stream.ClockDomainCrossing(layout, source, to, depth, buffered=True)
        self.submodules += fifo
        return fifo
