"""Counts what a design takes of a chip, from Yosys's netlist."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Resources:
    """Counts an FPGA's LUTs, flip-flops, DSPs and block RAMs.

    `luts` includes those that serve as carry logic or as small RAMs.
    """

    luts: int = 0
    ffs: int = 0
    dsps: int = 0
    brams: int = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(**{name: n + getattr(other, name) for name, n in vars(self).items()})

    def __mul__(self, times: int) -> "Resources":
        return Resources(**{name: n * times for name, n in vars(self).items()})


NAMES = {"dsps": "DSPs", "brams": "block RAMs", "luts": "LUTs", "ffs": "flip-flops"}

Cells = Mapping[str, Resources]  # by a pattern that matches a cell's type

ECP5_CELLS = {
    "LUT4": Resources(luts=1),
    "CCU2C": Resources(luts=2),
    "TRELLIS_DPR16X4": Resources(luts=6),
    "TRELLIS_FF": Resources(ffs=1),
    "MULT18X18D": Resources(dsps=1),
    "DP16KD": Resources(brams=1),
}
GOWIN_CELLS = {
    "LUT[1-4]|ALU": Resources(luts=1),
    r"RAM16SDP\d": Resources(luts=6),
    r"DFF\w*": Resources(ffs=1),
    "MULT9X9": Resources(dsps=1),
    "MULT18X18": Resources(dsps=2),
    "MULT36X36": Resources(dsps=8),
    "(SP|SDP|DP)(X9)?B?": Resources(brams=1),
}
XILINX_CELLS = {
    r"LUT\d|INV|SRL\w+": Resources(luts=1),
    r"RAM(32|64)X1D": Resources(luts=2),
    r"RAM(32|64)M|RAM128X1D": Resources(luts=4),
    r"FD\w+": Resources(ffs=1),
    "DSP48E1": Resources(dsps=1),
    "RAMB18E1": Resources(brams=1),
    "RAMB36E1": Resources(brams=2),
}

# A cell belongs to the first of these that is part of its name.
_BLOCKS = {
    "engine.matrix.mxu.": "mxu",
    "engine.matrix.": "matrix control",
    "engine.accumulators.": "accumulators",
    "engine.activation.vector.": "vector unit",
    "engine.activation.": "activation",
    "engine.buffer.": "unified buffer",
    "engine.arbiter.": "unified buffer",
    "engine.weight_fifo.": "weight FIFO and DMA",
    "engine.weights.": "weight FIFO and DMA",
    "engine.load.": "host DMA",
    "engine.store.": "host DMA",
    "engine.sequencer.": "sequencer",
    "engine.sparse.": "SparseCore",
    "engine.filler.": "CMEM",
    "engine.cmem_": "CMEM",
    "core.cmem.": "CMEM",
    "engine.link.": "links",
    "core.node.": "links",
    "core.register_file.": "registers",
    "shell.memory.": "RAM arbiter",
    "shell.ram.": "on-chip RAM",
    "shell.link.": "host link",
    "litedram.": "DRAM controller",
    "liteeth.": "Ethernet",
    "": "ports and the rest",
}


def cost_of(kind: str, cells: Cells) -> Resources:
    return next((cost for name, cost in cells.items() if re.fullmatch(name, kind)), Resources())


def top_of(design: dict[str, Any]) -> dict[str, Any]:
    (top,) = (module for module in design["modules"].values() if "top" in module["attributes"])
    return top


def by_block(netlist: Path, cells: Cells) -> dict[str, Resources]:
    """Returns the resources that each block of the design takes.

    Yosys names a cell after a signal near it, so a cell on a border may be counted on either side.
    """
    top = top_of(json.loads(netlist.read_text()))
    counts = Counter(
        (next(block for part, block in _BLOCKS.items() if part in name), cell["type"])
        for name, cell in top["cells"].items()
    )
    blocks = dict.fromkeys(_BLOCKS.values(), Resources())
    for (block, kind), count in counts.items():
        blocks[block] += cost_of(kind, cells) * count
    return {block: used for block, used in blocks.items() if used != Resources()}


def total(blocks: dict[str, Resources]) -> Resources:
    return sum(blocks.values(), Resources())
