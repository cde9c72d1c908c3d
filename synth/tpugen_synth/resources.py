"""What a design takes of a chip, counted from Yosys's netlist."""

import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tpugen.spec.config import Config
from tpugen_hdl.verilog import REPEATED, TOP
from tpugen_synth import tools


@dataclass(frozen=True)
class Resources:
    """`luts` includes those that serve as carry logic or as small RAMs."""

    luts: int = 0
    ffs: int = 0
    dsps: int = 0
    brams: int = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(**{name: n + getattr(other, name) for name, n in vars(self).items()})

    def __mul__(self, times: int) -> "Resources":
        return Resources(**{name: n * times for name, n in vars(self).items()})


NAMES = {"dsps": "DSPs", "brams": "block RAMs", "luts": "LUTs", "ffs": "flip-flops"}

_ECP5_CELLS = {
    "LUT4": Resources(luts=1),
    "CCU2C": Resources(luts=2),
    "TRELLIS_DPR16X4": Resources(luts=6),
    "TRELLIS_FF": Resources(ffs=1),
    "MULT18X18D": Resources(dsps=1),
    "DP16KD": Resources(brams=1),
}
_BLOCK_RAM_BYTES = 2304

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
    "engine.link.": "links",
    "core.node.": "links",
    "core.register_file.": "registers",
    "shell.memory.": "on-chip RAM",
    "shell.link.": "UART link",
    "": "ports and the rest",
}


def by_block(netlist: Path) -> dict[str, Resources]:
    """Yosys names a cell after a signal near it, so one on a border may go to either side."""
    modules = json.loads(netlist.read_text())["modules"].values()
    (top,) = (module for module in modules if "top" in module["attributes"])
    blocks = dict.fromkeys(_BLOCKS.values(), Resources())
    for name, cell in top["cells"].items():
        block = next(block for part, block in _BLOCKS.items() if part in name)
        blocks[block] += _ECP5_CELLS.get(cell["type"], Resources())
    return {block: used for block, used in blocks.items() if used != Resources()}


def total(blocks: dict[str, Resources]) -> Resources:
    return sum(blocks.values(), Resources())


def mapped(verilog: str) -> Resources:
    """What a design on its own takes of an ECP5. Each repeated part is mapped once, by itself."""
    parts = re.findall(rf"^module (\w+) [^;]*;\n  {REPEATED}", verilog, re.MULTILINE)
    script = ["read_verilog design.v", "design -save whole"]
    for module in (TOP, *parts):
        script += [
            "design -load whole",
            *(f"blackbox {part}" for part in parts if part != module),
            f"synth_ecp5 -top {module} -run :check",
            f"tee -o {module}.json stat -json",
        ]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "design.v").write_text(verilog)
        (folder / "map.ys").write_text("\n".join(script))
        tools.run("yosys", "-q", "map.ys", folder=folder)
        reports = {file.stem: json.loads(file.read_text()) for file in folder.glob("*.json")}

    def cost(kind: str) -> Resources:
        if kind not in reports:
            return _ECP5_CELLS.get(kind, Resources())
        cells = reports[kind]["modules"][f"\\{kind}"]["num_cells_by_type"]
        return sum((cost(inner) * count for inner, count in cells.items()), Resources())

    return cost(TOP)


def at_least(config: Config, ram_bytes: int) -> Resources:
    """A bound that needs no synthesis. An activation lane takes 8 DSPs, and a vector lane 7."""
    brams = -(-(ram_bytes + config.buffer_bytes) // _BLOCK_RAM_BYTES)
    dsps = config.rows * config.cols + 8 * config.lanes + 7 * config.vector_lanes
    return Resources(dsps=dsps, brams=brams)
