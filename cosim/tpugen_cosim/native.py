"""Builds Verilog and a C++ harness into one program."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from tpugen.spec.progress import announced
from tpugen_cosim.cache import cached, digest
from tpugen_cosim.toolchain import verilator
from tpugen_hdl.verilog import COMPILED_APART, TOP

CORE_HARNESS = Path(__file__).with_name("harness.cpp")
BOARD_HARNESS = Path(__file__).with_name("board_harness.cpp")
LITEX_WAIVERS = ("-Wno-fatal", "-Wno-lint", "-Wno-style")  # its Verilog draws many warnings
_FLAGS = (
    *("--cc", "--build", "-j", "0", "-O3", "--top-module", TOP),
    *("--x-assign", "fast", "--x-initial", "unique", "--no-assert", "--no-timing"),
    *("-CFLAGS", "-std=c++17", "-MAKEFLAGS", "OPT_FAST=-O1 OPT_GLOBAL=-O1"),  # -O2 is no faster
)


def simulator(name: str, verilog: Sequence[Path], harness: Path, *flags: str) -> Path:
    """Returns the simulator's path. It is built once for the same sources, flags and tools."""
    tool, sources, headers = verilator(), (*verilog, harness), sorted(harness.parent.glob("*.h"))

    def build(folder: Path) -> None:
        arguments = [*_FLAGS, *flags, "--exe", "--Mdir", "objects", "-o", "../simulator"]
        arguments += [str(shutil.copy(source, folder)) for source in sources]
        for header in headers:
            shutil.copy(header, folder)
        if any(COMPILED_APART.encode() in source.read_bytes() for source in verilog):
            arguments.append("--hierarchical")
        with announced(f"Building the {name} simulator, once"):
            (folder / "objects").mkdir()
            for file in _library(flags):
                shutil.copy(file, folder / "objects")
                arguments += ["-MAKEFLAGS", f"--old-file={file.name}"]
            tool.run(*arguments, cwd=folder)
        shutil.rmtree(folder / "objects")

    key = digest(
        *(file.read_bytes() for file in (*sources, *headers)), tool.version, *_FLAGS, *flags
    )
    return cached(f"native/{key}", build) / "simulator"


def _library(flags: Sequence[str]) -> list[Path]:
    """Returns Verilator's own object files, which all simulators with these flags share."""

    def build(folder: Path) -> None:
        (folder / "empty.v").write_text(f"module {TOP}(input clk); endmodule\n")
        verilator().run(*_FLAGS, *flags, "empty.v", "--Mdir", ".", cwd=folder)

    folder = cached(f"native/{digest(verilator().version, *_FLAGS, *flags)}", build)
    return list(folder.glob("verilated*.o"))
