"""Builds a bench's block once, and runs its cocotb tests through cocotb-test."""

import dataclasses
import importlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any
from unittest import mock
from xml.etree import ElementTree

from cocotb_test import simulator

from tpugen.spec.config import Config
from tpugen.spec.errors import CheckError, ToolError
from tpugen.spec.files import PathLike
from tpugen_cosim.cache import cached, digest
from tpugen_cosim.sources import block_verilog, core_verilog
from tpugen_cosim.toolchain import libpython, verilator
from tpugen_hdl.verilog import TOP

_FLAGS = ("--x-initial", "unique", "--no-timing", "--timescale", "1ns/1ns")
_MAKE = ("-j2", "OPT_FAST=-O0", "OPT_GLOBAL=-O0")  # Python sets the pace, so build quickly


class _Verilator(simulator.Verilator):
    """cocotb-test's flow in two halves, so that a build is cached and no runs share a folder."""

    def set_env(self) -> None:
        super().set_env()
        if self.compile_only:  # the Python beside conda-forge's Verilator is not this one
            del self.env["PYTHONHOME"], self.env["PYTHONPATH"]

    def build_command(self) -> list[list[str]]:
        verilate, make, *run = super().build_command()
        # The benches touch only ports, and opening every signal makes the core slow.
        verilate[verilate.index("--public-flat-rw")] = "--public-depth"
        verilate.insert(verilate.index("--public-depth") + 1, "1")
        return run or [verilate, make]


def run_bench(name: str, config: Config, *, seed: int, programs: int = 20) -> int:
    """Returns how many tests ran, or raises `CheckError`. `programs` is for the `core` bench."""
    libpython()
    module = importlib.import_module(f"tpugen_cosim.benches.{name}")
    verilog = core_verilog(config) if name == "core" else block_verilog(module, config)
    arguments = [f"+config={json.dumps(dataclasses.asdict(config))}", f"+programs={programs}"]
    arguments += ["+verilator+rand+reset+2", f"+verilator+seed+{seed % (2**31 - 1) + 1}"]
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / TOP).symlink_to(_built(verilog) / TOP)
        try:
            results = _launch(verilog, scratch, module.__name__, seed=seed, plus_args=arguments)
            tests = len(ElementTree.parse(results).findall(".//testcase"))
        except (SystemExit, ElementTree.ParseError) as failure:
            raise CheckError(f"the {name} bench failed with seed {seed}: {failure}") from None
    if not tests:
        raise CheckError(f"the {name} bench ran no test")
    return tests


def _built(verilog: Path) -> Path:
    """Verilator's own library takes longer to compile than most blocks, so all share one."""
    cocotb = metadata.distribution("cocotb")  # a build links to its libraries by their path
    tools = digest(
        verilator().version, cocotb.version, str(cocotb.locate_file("")), *_FLAGS, *_MAKE
    )

    def build_library(folder: Path) -> None:
        (folder / "empty.v").write_text(f"module {TOP}(input clk); endmodule\n")
        _launch(folder / "empty.v", folder, compile_only=True)

    def build(folder: Path) -> None:
        library = list(cached(f"cocotb/{tools}", build_library).glob("verilated*.o"))
        for file in library:
            shutil.copy(file, folder)
        _launch(verilog, folder, make=[f"--old-file={f.name}" for f in library], compile_only=True)

    try:
        return cached(f"cocotb/{digest(tools, verilog.read_bytes())}", build)
    except SystemExit as failure:
        raise ToolError(f"Verilator could not build {verilog}: {failure}") from None


def _launch(
    verilog: Path, folder: PathLike, module: str = "", make: Sequence[str] = (), **options: Any
) -> str:
    with mock.patch.dict(os.environ, verilator().environment):
        return _Verilator(
            toplevel=TOP,
            module=module,
            verilog_sources=[str(verilog)],
            sim_build=folder,
            compile_args=list(_FLAGS),
            make_args=[*_MAKE, *make, f"PYTHON3={sys.executable}"],
            waves=False,
            **options,
        ).run()
