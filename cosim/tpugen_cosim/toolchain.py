"""Finds a Verilator that is new enough, or installs conda-forge's into the cache."""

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
from tpugen_cosim.cache import cached, finished

OLDEST_VERSION = "5.036"  # that cocotb 2 supports
INSTALLED_VERSION = "5.052"
_PREFIX = f"verilator-{INSTALLED_VERSION}"


@dataclass(frozen=True)
class Verilator:
    path: Path
    version: str

    @property
    def environment(self) -> dict[str, str]:
        """conda-forge's compiler, make, perl and libraries lie beside its Verilator."""
        search_path = os.pathsep.join([str(self.path.parent), *os.get_exec_path()])
        prefix, libraries = self.path.parents[1], {}
        if (prefix / "conda-meta").is_dir():
            libraries = {"CPATH": f"{prefix}/include", "LIBRARY_PATH": f"{prefix}/lib"}
        return {"PATH": search_path, "MAKEFLAGS": ""} | libraries

    def run(self, *arguments: str | Path, cwd: Path) -> None:
        done = subprocess.run(
            [self.path, *arguments],
            cwd=cwd,
            env=os.environ | self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        if done.returncode:
            ending = "\n".join(line[:200] for line in done.stdout.splitlines()[-20:])
            raise ToolError(f"Verilator failed in {cwd}:\n{ending}")


def libpython() -> str:
    if path := find_libpython.find_libpython():
        return path
    raise ToolError(
        "cocotb needs Python's shared library, and this Python has none; install it (libpython3 "
        "on Debian), or use a Python built with --enable-shared"
    )


def find_verilator() -> Verilator | None:
    """The one on PATH if it is new enough, or else the one in the cache."""
    if path := shutil.which("verilator"):
        banner = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        version = re.match(r"Verilator (\d\.\d+)", banner)
        if version and version[1] >= OLDEST_VERSION:
            return Verilator(Path(path), version[1])
    prefix = finished(_PREFIX)
    return Verilator(prefix / "bin" / "verilator", INSTALLED_VERSION) if prefix else None


@functools.cache
def verilator() -> Verilator:
    """A usable Verilator, installed first if need be."""
    return find_verilator() or Verilator(
        cached(_PREFIX, _install) / "bin" / "verilator", INSTALLED_VERSION
    )


def _install(prefix: Path) -> None:
    import rattler  # slow to load, and needed once

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"verilator={INSTALLED_VERSION}", "zlib", "lz4-c"],  # these two for FST
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, show_progress=False)

    with announced(f"Installing Verilator {INSTALLED_VERSION} from conda-forge into {prefix}"):
        try:
            asyncio.run(install())
        except Exception as error:  # rattler's errors share no base class
            raise ToolError(
                f"cannot install Verilator from conda-forge: {error}\n"
                f"Check the network, or put Verilator {OLDEST_VERSION} or later on PATH."
            ) from None
