"""Measures with Yosys what a design alone takes, on an ECP5 or in a library of standard cells."""

import json
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from tpugen.spec.errors import InputError
from tpugen_hdl.verilog import REPEATED, TOP
from tpugen_synth import tools
from tpugen_synth.resources import ECP5_CELLS, Resources, cost_of, total

# To save LUTs, ABC would let every path grow as long as the longest, with a wire taken as 0.3 ns.
# Here a wire is 1 ns (-W), and each path stays within 8% (-R) of its own shortest (-t).
_TO_LUTS = (
    "&scorr; &sweep; &dc2; &synch2; &if -W 1000 -t; &st; "
    "&dch; &if -W 1000 -t -R 8 -C 16 -F 2 -A 3; &mfs"
)
_TO_CELLS = "strash; &get -n; &dch; &nf; &put; buffer -p; upsize; dnsize; stime -p"
_MEMORY = re.compile(r"memory_(\d+)x(\d+)_\w+")
_OF_THE_ARRAY = re.compile(
    r"_(element|block_rows|triangle|square)"
)  # whose outputs are all registers


Yosys = Callable[[list[str], Path], object]  # runs it with those arguments, in that folder


def _abc_script(commands: str) -> str:
    return "+" + commands.replace("; ", ";").replace(" ", ",")


LUT_MAPPING = f"scratchpad -set abc9.script {_abc_script(_TO_LUTS)}"


@dataclass(frozen=True)
class StandardCells:
    """Holds a design's area and delay before placement, so without wires or a clock tree."""

    cell_area: float  # in the library's unit, which is nearly always µm²
    delay_ns: float  # of the longest path through logic, between registers or macros
    macro_bits: int  # of the memories, which `cell_area` leaves out


def _packaged(arguments: list[str], folder: Path) -> None:
    tools.run("yosys", *arguments, folder=folder)


def mapped(verilog: str) -> Resources:
    """Returns what the design takes of an ECP5, when it is mapped as for a board."""
    return total(mapped_parts(verilog))


def mapped_parts(verilog: str) -> dict[str, Resources]:
    """Returns what each module takes of an ECP5.

    Each repeated module is mapped once, by itself, and the rest counts as the top module's.
    """
    steps = [LUT_MAPPING, "synth_ecp5 -nowidelut -top {top} -run :check"]
    by_part, _ = _synthesise(_packaged, verilog, _repeated(verilog), steps, {})
    return {
        part: sum((cost_of(kind, ECP5_CELLS) * n for kind, n in cells.items()), Resources())
        for part, cells in by_part.items()
    }


def in_standard_cells(verilog: str, liberty: bytes, yosys: Yosys) -> StandardCells:
    """Returns the design's area and delay in the cells of a Liberty library.

    `yosys` must run a native Yosys, as YoWASP's loses what ABC prints.
    """
    areas = cell_areas(liberty, "the library")
    steps = [
        "blackbox *memory_*x*",
        "read_liberty -lib -ignore_miss_func cells.lib",
        "synth -flatten -noabc -top {top} -run :check",
        "dfflibmap -liberty cells.lib",
        f"abc -liberty cells.lib -script {_abc_script(_TO_CELLS)}",
        "opt_clean",
    ]
    parts = filter(_OF_THE_ARRAY.search, _repeated(verilog))
    by_part, log = _synthesise(yosys, verilog, parts, steps, {"cells.lib": liberty})
    cells = sum(by_part.values(), Counter[str]())
    shapes = ((_MEMORY.search(kind), count) for kind, count in cells.items())
    return StandardCells(
        cell_area=sum(areas.get(kind, 0) * count for kind, count in cells.items()),
        delay_ns=max(map(float, re.findall(r"Delay\s*=\s*([\d.]+) ps", log))) / 1000,
        macro_bits=sum(int(shape[1]) * int(shape[2]) * count for shape, count in shapes if shape),
    )


def cell_areas(liberty: bytes, name: str) -> dict[str, float]:
    """Returns the area of each cell in a Liberty library.

    It refuses what is plainly no library for a whole core, before Yosys spends minutes on it.
    """
    text = re.sub(r"(?s)/\*.*?\*/", "", liberty.decode("latin-1"))
    _, *cells = re.split(r'\bcell\s*\(\s*"?([^\s")]+)"?\s*\)', text)
    bodies = zip(cells[::2], cells[1::2], strict=True)
    found = ((cell, re.search(r'\barea\s*:\s*"?([\d.eE+-]+)', body)) for cell, body in bodies)
    areas = {cell: float(area[1]) for cell, area in found if area}
    for what, has in {
        "cell with an area": areas,
        "flip-flop": re.search(r"\bff\s*\(", text),
        "table of delays": re.search(r"\bcell_rise\s*\(", text),
    }.items():
        if not has:
            raise InputError(f"{name} has no {what}; give one Liberty file of all the cells")
    return areas


def _repeated(verilog: str) -> list[str]:
    return re.findall(rf"^module (\w+) [^;]*;\n  {REPEATED}", verilog, re.MULTILINE)


def _synthesise(
    yosys: Yosys, verilog: str, parts: Iterable[str], steps: list[str], files: dict[str, bytes]
) -> tuple[dict[str, Counter[str]], str]:
    """Synthesises the top module and each of `parts`, and returns their cells and the log.

    A module's count has only the cells that it holds itself, in all its instances together.
    """
    script, parts = ["read_verilog design.v", "design -save whole"], list(parts)
    for module in (TOP, *parts):
        script += [
            "design -load whole",
            *(f"blackbox {part}" for part in parts if part != module),
            *(step.format(top=module) for step in steps),
            f"tee -o {module}.json stat -json",
        ]
    inputs = files | {"design.v": verilog.encode(), "map.ys": "\n".join(script).encode()}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, content in inputs.items():
            (folder / name).write_bytes(content)
        yosys(["-q", "-l", "map.log", "map.ys"], folder)
        log = (folder / "map.log").read_text(errors="replace")
        reports = {file.stem: json.loads(file.read_text()) for file in folder.glob("*.json")}
    by_part = {module: Counter[str]() for module in reports}

    def place(module: str, times: int) -> None:
        for kind, count in reports[module]["modules"][f"\\{module}"]["num_cells_by_type"].items():
            if kind in reports:
                place(kind, count * times)
            else:
                by_part[module][kind] += count * times

    place(TOP, 1)
    return by_part, log
