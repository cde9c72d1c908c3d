"""Builds Verilog and a C++ harness into one program."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from tpugen.spec.progress import announced
from tpugen_cosim.cache import cached, digest
from tpugen_cosim.toolchain import verilator
from tpugen_hdl.verilog import COMPILED_APART, TOP

CORE_HARNESS = Path(__file__).with_name("harness.cpp")
UART_HARNESS = Path(__file__).with_name("uart_harness.cpp")
_FLAGS = (
    *("--cc", "--exe", "--build", "-j", "0", "-O3", "--top-module", TOP),
    *("--x-assign", "fast", "--x-initial", "unique", "--no-assert", "--no-timing"),
    *("-CFLAGS", "-std=c++17", "-MAKEFLAGS", "OPT_FAST=-O2 OPT_GLOBAL=-O1"),
)


def simulator(name: str, verilog: Sequence[Path], harness: Path, *flags: str) -> Path:
    """The program, built at most once for the same sources, flags and tools."""
    tool, sources = verilator(), (*verilog, harness)
    if any(COMPILED_APART.encode() in source.read_bytes() for source in verilog):
        flags = (*flags, "--hierarchical")

    def build(folder: Path) -> None:
        copies = [shutil.copy(source, folder) for source in sources]
        with announced(f"Building the {name} simulator, once"):
            tool.run(
                *_FLAGS, *flags, *copies, "--Mdir", "objects", "-o", "../simulator", cwd=folder
            )
        shutil.rmtree(folder / "objects")

    key = digest(*(source.read_bytes() for source in sources), tool.version, *_FLAGS, *flags)
    return cached(f"native/{key}", build) / "simulator"
