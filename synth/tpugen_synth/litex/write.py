"""Writes the modules into the present folder. `litex_verilog` runs this as a program."""

import re
import sys
from pathlib import Path

from litex.build.lattice.common import lattice_ecp5_trellis_special_overrides
from litex.gen.fhdl.verilog import convert

from tpugen_synth.drams import DRAMS
from tpugen_synth.litex import DRAM, ETHERNET
from tpugen_synth.litex.dram import DramModule
from tpugen_synth.litex.ethernet import EthernetModule
from tpugen_synth.litex.ports import Ported

_COMMENT = re.compile(r"^\s*//.*\n", re.MULTILINE)  # some hold the time of day
_BANK = re.compile(r"^(reg \S+ mem(_\d+)?\[\S+);", re.MULTILINE)  # which a harness may preload


def main(part: str, address: str, oscillator_mhz: str) -> None:
    hertz = float(oscillator_mhz) * 1e6
    modules: dict[str, Ported] = {DRAM: DramModule(part, hertz)}
    if address:
        modules[ETHERNET] = EthernetModule(address, DRAMS[part].mhz * 1e6, modelled=not hertz)
    for name, module in modules.items():
        overrides = lattice_ecp5_trellis_special_overrides if hertz else {}
        text = convert(module, set(module.ports), name, special_overrides=overrides).main_source
        text = _COMMENT.sub("", text)
        if name == DRAM and not hertz:
            text = _BANK.sub(r"\1 /* verilator public_flat_rd */;", text)
            text = text.replace("$display(", "$fatal(1, ")  # a broken timing ends the simulation
        Path(f"{name}.v").write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
