"""Draws faults over the core's netlist, and builds them all into one core, each behind a switch."""

import json
import random
import re
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tpugen.spec.config import Config
from tpugen.spec.progress import announced
from tpugen_cosim.sources import Variant, simulated_verilog, stored_verilog
from tpugen_cosim.toolchain import run_yosys
from tpugen_hdl.verilog import TOP

MODES = {"inv": "inverted", "const0": "stuck at 0", "const1": "stuck at 1"}
_SWITCH_BITS = 16
# Word-level cells, less the bits that nothing can observe. It adds no first values.
_NETLIST = (
    f"read_verilog -sv core.v; hierarchy -top {TOP}; proc -norom; flatten; "
    "opt -fine -nodffe -nosdff; wreduce; opt -full -nodffe -nosdff; opt_clean; memory_collect"
)
_SWITCH = f"""
  reg [{_SWITCH_BITS - 1}:0] chosen_fault;
  initial if (!$value$plusargs("fault=%d", chosen_fault)) chosen_fault = 0;
  assign fault_switch = chosen_fault;
endmodule
"""


@dataclass(frozen=True)
class Fault:
    """Describes a fault on one bit of one pin. `near` is the first named signal after that pin."""

    mode: str
    cell: str
    kind: str
    port: str
    bit: int
    near: str

    def __str__(self) -> str:
        return f"{self.kind}.{self.port}[{self.bit}] {MODES[self.mode]}, before {self.near}"


def with_faults(config: Config, seed: int, count: int) -> tuple[list[Fault], Path]:
    """Returns random faults, and the path of a core's Verilog that has them all.

    `choosing(verilog, n)` turns on the nth fault, counting from 1.
    """
    with tempfile.TemporaryDirectory() as scratch, announced(f"Drawing {count} faults"):
        work = Path(scratch)
        (work / "core.v").write_bytes(simulated_verilog(config).read_bytes())
        run_yosys("yosys", "-p", f"{_NETLIST}; write_json core.json; write_rtlil core.il", cwd=work)
        netlist = json.loads((work / "core.json").read_text())["modules"][TOP]
        faults = _draw(netlist, random.Random(seed), count)
        script = [
            f"mutate -mode {fault.mode} -ctrl fault_switch {_SWITCH_BITS} {number} -module {TOP} "
            f"-cell {fault.cell} -port {fault.port} -portbit {fault.bit}"
            for number, fault in enumerate(faults, 1)
        ]
        ending = ["delete -input w:fault_switch", "write_verilog -noattr faulty.v"]
        (work / "faults.ys").write_text("\n".join(["read_rtlil core.il", *script, *ending]))
        run_yosys("yosys", "faults.ys", cwd=work)
        text = (work / "faulty.v").read_text()
    return faults, stored_verilog(re.sub(r"endmodule\s*$", lambda _: _SWITCH, text))


def choosing(verilog: Path, number: int) -> Variant:
    return Variant(verilog, ("-Wno-fatal", "-Wno-lint"), (f"+fault={number}",))


def _draw(netlist: dict[str, Any], pick: random.Random, count: int) -> list[Fault]:
    """Draws faults on the netlist's pins, each pin as likely as any other.

    Clocks, constants and outputs that nothing reads are left out.
    """
    cells, readers = netlist["cells"], defaultdict(list)
    for cell in cells.values():
        for bit in _bits(cell, "input"):
            readers[bit].append(cell)
    read = {*readers, *(bit for port in netlist["ports"].values() for bit in port["bits"])}
    unused = {"0", "1", "x", *netlist["ports"]["clk"]["bits"]}
    pins = [
        (name, port, place)
        for name, cell in sorted(cells.items())
        for port, bits in cell["connections"].items()
        for place, bit in enumerate(bits)
        if bit in read and bit not in unused
    ]
    names = {
        bit: f"{name}[{place}]" if len(net["bits"]) > 1 else name
        for name, net in sorted(netlist["netnames"].items(), key=lambda item: -len(item[0]))
        if not net["hide_name"] and not re.search(r"\$|(^|\.)_\d+_$", name)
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

    return [
        Fault(
            pick.choice(list(MODES)), name, cells[name]["type"][1:], port, n, near(cells[name], n)
        )
        for name, port, n in pick.sample(pins, count)
    ]


def _bits(cell: dict[str, Any], direction: str) -> list[Any]:
    ports = (port for port, way in cell["port_directions"].items() if way == direction)
    return [bit for port in ports for bit in cell["connections"][port]]
