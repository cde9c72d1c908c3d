"""Holds what differs from one maker's chips to another's: cells, PLLs, tools and files."""

import abc
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from amaranth import Elaboratable
from amaranth.build import Platform
from amaranth.build.run import BuildPlan
from amaranth.vendor import GowinPlatform, XilinxPlatform

from tpugen.spec.errors import InputError
from tpugen_synth import resources, tools
from tpugen_synth.boards import Board
from tpugen_synth.litex import DRAM, ETHERNET
from tpugen_synth.mapping import LUT_MAPPING
from tpugen_synth.packing import feed_through_luts, pack_registers
from tpugen_synth.pll import Ecp5Pll, GowinPll, Pll, XilinxPll

NETLIST = "top.json"
_WRITE_VERILOG = "write_verilog -noattr netlist.v"
_AFTER_SYNTHESIS = f"{_WRITE_VERILOG}; write_json {NETLIST}"
_REPORTING = "--timing-allow-fail --report timing.json"

Commands = list[list[str]]


class Family(abc.ABC):
    cells: ClassVar[resources.Cells]
    pll: ClassVar[type[Pll]]
    # What its tools write beside the usual logs, and the name under which each is kept.
    products: ClassVar[Mapping[str, str]]
    usable_share: ClassVar[float] = 0.9  # of its LUTs, with which a design is still placed
    luts_a_lut4: ClassVar[float] = 1  # of its own, for each that an ECP5 would need
    # The router stops once it meets the clocks but for set-up times, so it gets faster ones.
    aim: ClassVar[float] = 1.05
    routes: ClassVar[bool] = True  # its one product is then the bitstream

    def __init__(self, board: Board, platform: Platform) -> None:
        self.board, self.platform = board, platform

    @property
    def oscillator_mhz(self) -> float:
        return self.platform.default_clk_frequency / 1e6

    @abc.abstractmethod
    def plan(self, design: Elaboratable, seed: int) -> tuple[BuildPlan, Commands]:
        """Returns the tools' inputs and their commands: Yosys, then any router and packer."""

    def refine(self, work: Path) -> None:
        """Improves Yosys's netlist in that folder, if there is a way to."""
        return


class Ecp5(Family):
    cells, pll = resources.ECP5_CELLS, Ecp5Pll
    products: ClassVar = {"top.bit": "tpugen.bit"}
    aim = 1.03  # with more, it may go on for an hour after paths that are fast enough

    def plan(self, design: Elaboratable, seed: int) -> tuple[BuildPlan, Commands]:
        # On this design the placer and the router are both quicker and better than the defaults.
        routing = f"--placer static --router router2 --tmg-ripup {_REPORTING} --seed {seed}"
        apart = f"{DRAM} {ETHERNET}"  # so that none of the core's logic is counted as theirs
        plan = self.platform.prepare(
            design,
            "top",
            emit_src=False,
            script_after_read=f"{LUT_MAPPING}; setattr -mod -set keep_hierarchy 1 {apart}",
            synth_opts="-nowidelut",
            script_after_synth="setattr -mod -unset keep_hierarchy; flatten",
            nextpnr_opts=routing,
        )
        plan.files["top.lpf"] = re.sub(
            r"([\d.]+) HZ", lambda hertz: f"{float(hertz[1]) * self.aim} HZ", plan.files["top.lpf"]
        )
        return plan, json.loads(plan.files["build_top.json"])["commands"]

    def refine(self, work: Path) -> None:
        pack_registers(work / NETLIST)
        tools.run("yosys", "-q", "-p", f"read_json {NETLIST}; {_WRITE_VERILOG}", folder=work)


class Gowin(Family):
    cells, pll = resources.GOWIN_CELLS, GowinPll
    products: ClassVar = {"top.fs": "tpugen.fs"}
    usable_share = 0.65  # a flip-flop that no LUT feeds takes a LUT's place too
    _DIE = "GW2A-18C"
    # Here every 16 × 4 bits of LUT RAM cost eight LUTs and their flip-flops.
    _LONG_QUEUES_TO_BLOCKS = (
        "proc; memory_collect; "
        'setattr -set ram_style "block" t:$mem_v2 r:SIZE>=32 %i r:WIDTH>=32 %i'
    )

    def plan(self, design: Elaboratable, seed: int) -> tuple[BuildPlan, Commands]:
        """Returns the plan with new commands for the router and the packer.

        Amaranth's own commands are for a router that has since been replaced.
        """
        plan = self.platform.prepare(
            design,
            "top",
            emit_src=False,
            script_after_read=self._LONG_QUEUES_TO_BLOCKS,
            synth_opts="-family gw2a -nowidelut -noiopads",
            script_after_synth=_AFTER_SYNTHESIS,
        )
        routing = (
            f"--quiet --log top.tim --device {self.platform.part} --vopt family={self._DIE} "
            f"--vopt cst=top.cst --json top.syn.json --write top.pnr.json {_REPORTING} "
            f"--freq {self.board.clock_mhz * self.aim:g} --seed {seed}"
        )
        return plan, [
            json.loads(plan.files["build_top.json"])["commands"][0],
            ["nextpnr-himbaechel-gowin", *routing.split()],
            ["gowin_pack", "-d", self._DIE, "-o", "top.fs", "top.pnr.json"],
        ]

    def refine(self, work: Path) -> None:
        feed_through_luts(work / "top.syn.json")


class Xilinx(Family):
    """Has Yosys show what the design takes, and leaves the rest to Vivado, with a script."""

    cells, pll, routes = resources.XILINX_CELLS, XilinxPll, False
    products: ClassVar = {name: name for name in ("top.v", "top.xdc", "top.tcl")}
    luts_a_lut4 = 0.65

    def plan(self, design: Elaboratable, seed: int) -> tuple[BuildPlan, Commands]:
        plan = self.platform.prepare(design, "top", emit_src=False)
        script = "read_verilog board.v top.v; synth_xilinx -flatten -top top; autoname"
        return plan, [["yosys", "-q", "-l", "top.rpt", "-p", f"{script}; {_AFTER_SYNTHESIS}"]]


def family_of(board: Board) -> Family:
    platform = board.platform()
    if getattr(platform, "family", None) == "ecp5":
        return Ecp5(board, platform)
    if board.dram:
        raise InputError(f"tpugen drives DRAM only from an ECP5, and {board.name} has none")
    if isinstance(platform, GowinPlatform) and platform.family in ("GW2A-18C", "GW2AR-18C"):
        return Gowin(board, platform)
    if isinstance(platform, XilinxPlatform) and platform.family == "series7":
        return Xilinx(board, platform)
    raise InputError(
        f"tpugen builds for the ECP5, the GW2A-18C and AMD's 7 series, and {board.name} has none"
    )
