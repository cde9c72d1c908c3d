"""Builds a bench's block once, and runs its cocotb tests through cocotb-test."""

import dataclasses
import importlib
import json
import logging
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
from tpugen.spec.progress import announced
from tpugen.spec.signals import stoppable
from tpugen_cosim import native_bench, pod_bench
from tpugen_cosim.benches import ELSEWHERE, HOSTS, NATIVE, POD
from tpugen_cosim.cache import cached, digest
from tpugen_cosim.sources import (
    AS_GENERATED,
    Variant,
    block_verilog,
    power_up_arguments,
    simulated_verilog,
)
from tpugen_cosim.toolchain import libpython, verilator
from tpugen_hdl.verilog import TOP

_FLAGS = ("--x-initial", "unique", "--no-timing", "--timescale", "1ns/1ns")
_MAKE = ("-j2", "OPT_FAST=-O0", "OPT_GLOBAL=-O0")  # Python sets the pace, so build quickly


class _Verilator(simulator.Verilator):
    """Splits cocotb-test's flow in two, so that a build is cached and no runs share a folder."""

    def set_env(self) -> None:
        super().set_env()
        # By default cocotb rewrites the assertions of all that is imported, which takes seconds.
        self.env["COCOTB_REWRITE_ASSERTION_FILES"] = "benches/*.py hosts/*.py"
        self.logger.setLevel(logging.WARNING if self.compile_only else logging.INFO)
        if self.compile_only:  # the Python beside conda-forge's Verilator is not this one
            del self.env["PYTHONHOME"], self.env["PYTHONPATH"]

    def build_command(self) -> list[list[str]]:
        verilate, make, *run = super().build_command()
        # The benches touch only ports, and opening every signal makes the core slow.
        verilate[verilate.index("--public-flat-rw")] = "--public-depth"
        verilate.insert(verilate.index("--public-depth") + 1, "1")
        return run or [verilate, make]


@stoppable()
def run_bench(name: str, config: Config, *, seed: int, variant: Variant = AS_GENERATED) -> int:
    """Runs a bench and returns how many tests ran, or raises `CheckError` at the first failure."""
    if name == NATIVE:
        return native_bench.run(config, seed, variant)
    if name == POD:
        return pod_bench.run(config, seed)
    libpython()
    module = ELSEWHERE.get(name, f"tpugen_cosim.benches.{name}")
    if name in HOSTS:
        verilog = variant.verilog or simulated_verilog(config, HOSTS[name])
    else:
        verilog = block_verilog(importlib.import_module(module), config)
    programs = 20 if name == "core" else 5  # the bus models are slower
    arguments = [*_plus_arguments(config, seed), f"+programs={programs}", *variant.arguments]
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / TOP).symlink_to(_built(verilog, variant.flags) / TOP)
        try:
            results = _launch(verilog, scratch, module, seed=seed, plus_args=arguments)
            tests = len(ElementTree.parse(results).findall(".//testcase"))
        except (SystemExit, ElementTree.ParseError):
            raise CheckError(f"the {name} bench failed with seed {seed}; see its log") from None
    if not tests:
        raise CheckError(f"the {name} bench ran no test")
    return tests


def server_command(host: str, config: Config, folder: Path) -> tuple[list[str], dict[str, str]]:
    """Returns the command and the environment that start a shell under `hosts.server`.

    The command is to be run in `folder`.
    """
    libpython()
    verilog = simulated_verilog(config, host)
    with announced(f"Preparing the {host} simulation"):
        program = _built(verilog) / TOP
    runner = _Verilator(toplevel=TOP, module="tpugen_cosim.hosts.server", sim_build=folder)
    runner.set_env()
    return [str(program), *_plus_arguments(config, seed=1), f"+host={host}"], runner.env


def _plus_arguments(config: Config, seed: int) -> list[str]:
    return [f"+config={json.dumps(dataclasses.asdict(config))}", *power_up_arguments(seed)]


def _built(verilog: Path, flags: Sequence[str] = ()) -> Path:
    """Returns the cached folder in which that Verilog is built for cocotb.

    Verilator's own library takes longer to compile than most blocks, so all builds share one copy.
    """
    cocotb = metadata.distribution("cocotb")  # a build links to its libraries by their path
    tools = digest(
        verilator().version, cocotb.version, str(cocotb.locate_file("")), *_FLAGS, *flags, *_MAKE
    )

    def build_library(folder: Path) -> None:
        (folder / "empty.v").write_text(f"module {TOP}(input clk); endmodule\n")
        _launch(folder / "empty.v", folder, flags=flags, compile_only=True)

    def build(folder: Path) -> None:
        library = list(cached(f"cocotb/{tools}", build_library).glob("verilated*.o"))
        for file in library:
            shutil.copy(file, folder)
        make = [f"--old-file={file.name}" for file in library]
        _launch(verilog, folder, flags=flags, make=make, compile_only=True)

    try:
        return cached(f"cocotb/{digest(tools, verilog.read_bytes())}", build)
    except SystemExit:
        raise ToolError(f"Verilator could not build {verilog}; see its log") from None


def _launch(
    verilog: Path,
    folder: PathLike,
    module: str = "",
    *,
    flags: Sequence[str] = (),
    make: Sequence[str] = (),
    **options: Any,
) -> str:
    with mock.patch.dict(os.environ, verilator().environment):
        return _Verilator(
            toplevel=TOP,
            module=module,
            verilog_sources=[str(verilog)],
            sim_build=folder,
            compile_args=[*_FLAGS, *flags],
            extra_env={"COCOTB_MAX_FAILURES": "1"},
            make_args=[*_MAKE, *make, f"PYTHON3={sys.executable}"],
            waves=False,
            **options,
        ).run()
