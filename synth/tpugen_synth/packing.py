"""Fits flip-flops to the blocks around them, where neither Yosys nor nextpnr does."""

import itertools
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from tpugen_synth.resources import top_of

Cell = dict[str, Any]
_INSTRUCTIONS = "_queue.waiting."  # their fields have the longest way to go within a cycle


def feed_through_luts(netlist: Path) -> None:
    """Gives a LUT to each Gowin flip-flop that has none of its own.

    Such a flip-flop takes a LUT's place in any case. Unless the placer knows that, it stalls on a
    full chip.
    """
    top = top_of(design := json.loads(netlist.read_text()))
    cells, nets = top["cells"], (n for each in top["netnames"].values() for n in each["bits"])
    new_nets = itertools.count(max(net for net in nets if isinstance(net, int)) + 1)
    pins = [cell["connections"] for cell in cells.values()]
    unpaired = {own[pin][0] for own in pins for pin in ("F", "SUM") if pin in own}
    for name, cell in [item for item in cells.items() if item[1]["type"].startswith("DFF")]:
        if (source := cell["connections"]["D"][0]) in unpaired:
            unpaired.remove(source)
            continue
        cell["connections"]["D"] = [next(new_nets)]
        cells[f"{name}_feed"] = {
            "type": "LUT1",
            "parameters": {"INIT": "10"},
            "attributes": {},
            "port_directions": {"I0": "input", "F": "output"},
            "connections": {"I0": [source], "F": cell["connections"]["D"]},
            "hide_name": 0,
        }
    netlist.write_text(json.dumps(design))


def pack_registers(netlist: Path) -> None:
    """Moves flip-flops into the ECP5's DSPs and block RAMs.

    Those blocks are slow, and lie far from most logic.
    """
    top = top_of(design := json.loads(netlist.read_text()))
    packer = _Packer(top["cells"])
    for name, cell in list(top["cells"].items()):
        if cell["type"] == "MULT18X18D":
            packer.pack_multiplier(cell)
        elif cell["type"] == "DP16KD" and _INSTRUCTIONS not in name:
            packer.pack_ram(cell)
    netlist.write_text(json.dumps(design))


class _Packer:
    def __init__(self, cells: dict[str, Cell]) -> None:
        self._cells, self._readers = cells, defaultdict(list)
        for name, cell in cells.items():
            for port, nets in cell["connections"].items():
                for net in nets if cell.get("port_directions", {}).get(port) != "output" else ():
                    self._readers[net].append((name, port))

    def pack_multiplier(self, cell: Cell) -> None:
        if clock := self._absorb(cell, r"P\d+"):
            _connect(cell, {"CLK0": clock, "CE0": ["1"], "RST0": ["0"]})
            cell["parameters"] |= {"REG_OUTPUT_CLK": "CLK0", "GSR": "DISABLED"}

    def pack_ram(self, cell: Cell) -> None:
        """Moves the flip-flops after a block RAM into its output registers.

        At 36 bits, both ports' pins carry what port B reads.
        """
        is_wide = int(cell["parameters"]["DATA_WIDTH_B"], 2) == 36
        for ports in ("AB",) if is_wide else "AB":
            clock, reset = (cell["connections"][f"{pin}{ports[-1]}"] for pin in ("CLK", "RST"))
            if reset == ["0"] and self._absorb(cell, rf"DO[{ports}]\d+", clock):
                _connect(cell, {f"OCE{port}": ["1"] for port in ports})
                cell["parameters"] |= {f"REGMODE_{port}": "OUTREG" for port in ports}

    def _absorb(self, cell: Cell, outputs: str, clock: list[int] | None = None) -> list[int] | None:
        """Removes the flip-flops after the cell's `outputs`, so that the cell takes their place.

        Each output must go only to a plain flip-flop, and all must share one clock, which must be
        `clock` if that is given. Returns that clock, or None if nothing was removed.
        """
        pins = cell["connections"]
        used = {
            pin: self._readers[nets[0]]
            for pin, nets in pins.items()
            if re.fullmatch(outputs, pin) and nets and self._readers[nets[0]]
        }
        if not used or not all(
            len(each) == 1 and self._is_plain(*each[0]) for each in used.values()
        ):
            return None
        clocks = [self._cells[name]["connections"]["CLK"] for ((name, _),) in used.values()]
        if any(each != (clock or clocks[0]) for each in clocks):
            return None
        for pin, ((name, _),) in used.items():
            pins[pin] = self._cells.pop(name)["connections"]["Q"]
        return clocks[0]

    def _is_plain(self, name: str, port: str) -> bool:
        """Returns whether that port is the input of a flip-flop that loads at each rising edge."""
        cell = self._cells.get(name)
        if cell is None or (cell["type"], port) != ("TRELLIS_FF", "DI"):
            return False
        pins = cell["connections"]
        return cell["parameters"]["CLKMUX"] == "CLK" and "CE" not in pins and pins["LSR"] == ["0"]


def _connect(cell: Cell, inputs: dict[str, list[Any]]) -> None:
    cell["connections"] |= inputs
    cell["port_directions"] |= dict.fromkeys(inputs, "input")
