"""Builds the core and its C++ harness into one program."""

import shutil
from pathlib import Path

from tpugen.spec.config import Config
from tpugen.spec.progress import announced
from tpugen_cosim.cache import cached, digest
from tpugen_cosim.sources import core_verilog
from tpugen_cosim.toolchain import verilator
from tpugen_hdl.verilog import TOP

HARNESS = Path(__file__).with_name("harness.cpp")
_FLAGS = (
    *("--cc", "--exe", "--build", "-j", "0", "-O3", "--top-module", TOP),
    *("--x-assign", "fast", "--x-initial", "unique", "--no-assert", "--no-timing"),
    *("-CFLAGS", "-std=c++17", "-MAKEFLAGS", "OPT_FAST=-O2 OPT_GLOBAL=-O1"),
)


def simulator(config: Config, *, trace: bool = False) -> Path:
    """The simulator of this core, built at most once for the same Verilog, harness and tools."""
    verilog, tool = core_verilog(config), verilator()
    flags = (*_FLAGS, "--trace-fst") if trace else _FLAGS

    def build(folder: Path) -> None:
        sources = [shutil.copy(source, folder) for source in (verilog, HARNESS)]
        with announced(f"Building the {config.array} simulator, once"):
            tool.run(*flags, *sources, "--Mdir", "objects", "-o", "../simulator", cwd=folder)
        shutil.rmtree(folder / "objects")

    name = digest(verilog.read_bytes(), HARNESS.read_bytes(), tool.version, *flags)
    return cached(f"native/{name}", build) / "simulator"
