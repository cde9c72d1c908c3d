"""Finds a Verilator that is new enough, and installs conda-forge's tools into the cache."""

import asyncio
import functools
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import find_libpython

from tpugen.spec.errors import ToolError
from tpugen.spec.progress import announced
from tpugen.spec.signals import run_command
from tpugen_cosim.cache import cached, finished

OLDEST_VERSION = "5.036"  # that cocotb 2 supports
INSTALLED_VERSION = "5.052"
YOSYS_VERSION = "0.69"
ICARUS_VERSION = "13"
_PREFIX = f"verilator-{INSTALLED_VERSION}"


@dataclass(frozen=True)
class Verilator:
    path: Path
    version: str

    @property
    def environment(self) -> dict[str, str]:
        """Returns the environment variables with which to run this Verilator.

        conda-forge's compiler, make, perl and libraries lie beside its Verilator.
        """
        search_path = os.pathsep.join([str(self.path.parent), *os.get_exec_path()])
        prefix, libraries = self.path.parents[1], {}
        if (prefix / "conda-meta").is_dir():
            libraries = {"CPATH": f"{prefix}/include", "LIBRARY_PATH": f"{prefix}/lib"}
        return {"PATH": search_path, "MAKEFLAGS": ""} | libraries

    def run(self, *arguments: str | Path, cwd: Path) -> None:
        run_command("Verilator", [self.path, *arguments], cwd, **self.environment)


def libpython() -> str:
    if path := find_libpython.find_libpython():
        return path
    raise ToolError(
        "cocotb needs Python's shared library, and this Python has none; install it (libpython3 "
        "on Debian), or use a Python built with --enable-shared"
    )


def find_verilator() -> Verilator | None:
    """Returns the Verilator on PATH if it is new enough, or else any that is in the cache."""
    if path := shutil.which("verilator"):
        banner = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        version = re.match(r"Verilator (\d\.\d+)", banner)
        if version and version[1] >= OLDEST_VERSION:
            return Verilator(Path(path), version[1])
    prefix = finished(_PREFIX)
    return Verilator(prefix / "bin" / "verilator", INSTALLED_VERSION) if prefix else None


@functools.cache
def verilator() -> Verilator:
    """Returns a usable Verilator, and installs one first if need be."""
    if found := find_verilator():
        return found
    way_out = f"Check the network, or put Verilator {OLDEST_VERSION} or later on PATH."
    packages = [f"verilator={INSTALLED_VERSION}", "zlib", "lz4-c"]  # these two for FST
    prefix = cached(_PREFIX, lambda folder: _install(folder, packages, way_out))
    return Verilator(prefix / "bin" / "verilator", INSTALLED_VERSION)


def run_yosys(program: str, *arguments: str, cwd: Path) -> str:
    """Runs conda-forge's `yosys` or `yosys-abc`, and returns what it prints.

    YoWASP's Yosys will not do, as it has no ABC of its own to call.
    """
    return run_command(program, [programs("yosys", YOSYS_VERSION) / program, *arguments], cwd)


def icarus_folder() -> Path:
    """Returns the folder that has `iverilog` and `vvp`."""
    return programs("iverilog", ICARUS_VERSION)


def programs(package: str, version: str, *beside: str) -> Path:
    """Returns the folder with the programs of a conda-forge package and of any `beside` it.

    The packages are installed into the cache first if need be.
    """

    def install(prefix: Path) -> None:
        _install(prefix, [f"{package}={version}", *beside], "Check the network.")

    return cached(f"{package}-{version}", install) / "bin"


def _install(prefix: Path, packages: list[str], way_out: str) -> None:
    import rattler  # slow to load, and needed once

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False)

    with announced(f"Installing {packages[0]} from conda-forge into {prefix}"):
        try:
            asyncio.run(install())
        except Exception as error:  # rattler's errors share no base class
            raise ToolError(
                f"cannot install {packages[0]} from conda-forge: the download failed, the disk is "
                f"full, or there is no build for this system. {way_out}"
            ) from error
