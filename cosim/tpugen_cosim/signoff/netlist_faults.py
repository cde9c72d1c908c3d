"""Draws faults over a design's netlist, and builds them all into it, each behind a switch."""

import json
import random
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpugen.spec.progress import announced
from tpugen_cosim.cache import cached, digest
from tpugen_cosim.signoff.designs import Design
from tpugen_cosim.sources import Variant, stored_verilog, without_first_values
from tpugen_cosim.toolchain import YOSYS_VERSION, run_yosys
from tpugen_hdl.verilog import TOP

MODES = {"inv": "inverted", "const0": "stuck at 0", "const1": "stuck at 1"}
# Word-level cells, less the bits that nothing can observe. It adds no first values.
_NETLIST = (
    f"read_verilog -sv design.v; hierarchy -top {TOP}; proc -norom; flatten; "
    "opt -fine -nodffe -nosdff; wreduce; opt -full -nodffe -nosdff; opt_clean; memory_collect; "
    "write_json design.json; write_rtlil design.il"
)
_SWITCHES = """
  reg [{top}:0] chosen_faults;
  reg [31:0] cycles_left;
  initial if (!$value$plusargs("faults=%h", chosen_faults)) $fatal;
  initial if (!$value$plusargs("cycles=%d", cycles_left)) $fatal;
  assign {{{switches}}} = chosen_faults;
  always @(posedge {clock}) begin
    cycles_left <= cycles_left - 1;
    if (!cycles_left) $c("std::_Exit(1);");
  end
endmodule
"""


@dataclass(frozen=True)
class Fault:
    """Describes a fault on one bit of one pin. `near` is the first named signal after that pin."""

    block: str
    mode: str
    cell: str
    kind: str
    port: str
    bit: int
    near: str

    def __str__(self) -> str:
        return f"{self.kind}.{self.port}[{self.bit}] {MODES[self.mode]}, before {self.near}"


def with_faults(design: Design, seed: int) -> tuple[list[Fault], Path]:
    """Returns random faults for each block, and the path of Verilog that has them all."""
    source = design.verilog()
    source = source if design.is_board else without_first_values(source)
    source = source.replace("$fatal(1, ", "$display(")  # of the DRAM's model; Yosys lacks that

    def flatten(folder: Path) -> None:
        (folder / "design.v").write_text(source)
        run_yosys("yosys", "-p", _NETLIST, cwd=folder)

    with tempfile.TemporaryDirectory() as scratch, announced("Drawing faults"):
        flat, work = (
            cached(f"verilog/{digest(source, _NETLIST, YOSYS_VERSION)}", flatten),
            Path(scratch),
        )
        netlist = json.loads((flat / "design.json").read_text())["modules"][TOP]
        faults = _draw(design, netlist, random.Random(seed))
        script = [
            f"mutate -mode {fault.mode} -ctrl fault_{number} 1 1 -module {TOP} "
            f"-cell {fault.cell} -port {fault.port} -portbit {fault.bit}"
            for number, fault in enumerate(faults)
        ]
        switches = [f"fault_{number}" for number in reversed(range(len(faults)))]
        ending = [f"delete -input w:{' w:'.join(switches)}", "write_verilog -noattr faulty.v"]
        lines = [f"read_rtlil {flat / 'design.il'}", *script, *ending]
        (work / "faults.ys").write_text("\n".join(lines))
        run_yosys("yosys", "faults.ys", cwd=work)
        text = (work / "faulty.v").read_text()
    end = _SWITCHES.format(top=len(faults) - 1, switches=", ".join(switches), clock=design.clock)
    return faults, stored_verilog(re.sub(r"endmodule\s*$", lambda _: end, text))


def choosing(verilog: Path, numbers: Iterable[int], cycles: int) -> Variant:
    """Returns the design with those faults on. Its simulator dies after so many cycles."""
    arguments = f"+faults={sum(1 << number for number in numbers):x}", f"+cycles={cycles}"
    return Variant(verilog, ("-Wno-fatal", "-Wno-lint"), arguments)


def _draw(design: Design, netlist: dict[str, Any], pick: random.Random) -> list[Fault]:
    """Draws faults on the netlist's pins, each pin of a block as likely as any other.

    Clocks, constants and outputs that nothing reads are left out.
    """
    cells, readers = netlist["cells"], defaultdict(list)
    for cell in cells.values():
        for bit in _bits(cell, "input"):
            readers[bit].append(cell)
    read = {*readers, *(bit for port in netlist["ports"].values() for bit in port["bits"])}
    unused = {"0", "1", "x"}
    names = {
        bit: f"{name}[{place}]" if len(net["bits"]) > 1 else name
        for name, net in sorted(netlist["netnames"].items(), key=lambda item: -len(item[0]))
        if not net["hide_name"] and not re.search(r"\$|(^|\.)_\d+_$|\.storage", name)
        for place, bit in enumerate(net["bits"])
    }

    def near(cell: dict[str, Any], place: int) -> str:
        for _ in range(50):
            outputs = [bit for bit in _bits(cell, "output") if bit in read] or [None]
            bit = outputs[min(place, len(outputs) - 1)]
            if bit in names or not readers[bit]:
                break
            cell = readers[bit][0]
            ports = (bits for bits in cell["connections"].values() if bit in bits)
            place = next(ports).index(bit)
        return names.get(bit, "no named signal")

    pins = defaultdict[str | None, list[tuple[str, str, int]]](list)
    for name, cell in sorted(cells.items()):
        # A cell that Yosys has made anew has lost its path, and one of LiteX's has a short one.
        path = "".join(re.findall(r"\\([\w.]+)", name)) if name[0] == "$" else name
        has_path = path and not path.startswith("lite")
        block = design.block_of(path if has_path else near(cell, 0))
        pins[block] += (
            (name, port, place)
            for port, bits in cell["connections"].items()
            for place, bit in enumerate(bits)
            if bit in read and bit not in unused and "CLK" not in port
        )
    return [
        Fault(
            block,
            pick.choice(list(MODES)),
            name,
            cells[name]["type"][1:],
            port,
            n,
            near(cells[name], n),
        )
        for block, _, count in design.blocks
        for name, port, n in pick.sample(pins[block], count)
    ]


def _bits(cell: dict[str, Any], direction: str) -> list[Any]:
    ports = (port for port, way in cell["port_directions"].items() if way == direction)
    return [bit for port in ports for bit in cell["connections"][port]]
