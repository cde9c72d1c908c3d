"""Check the tools that tpugen needs, and say how to get any that are missing."""

import argparse
import platform
import shutil
from collections.abc import Callable
from importlib import metadata

from tpugen.cli.report import Report, aligned
from tpugen.runtime.device import ENTRY_POINT_GROUP, names_in
from tpugen.spec.errors import ToolError
from tpugen_cosim.cache import cache_root
from tpugen_cosim.toolchain import INSTALLED_VERSION, find_verilator, libpython


def configure(parser: argparse.ArgumentParser) -> None:
    """Adds nothing, as this command has no flags of its own."""


def _verilator() -> str:
    tool = find_verilator()
    if tool is None:
        return f"not here yet; the first simulation installs {INSTALLED_VERSION} from conda-forge"
    if not shutil.which("make", path=tool.environment["PATH"]):
        raise ToolError(f"{tool.path} needs make and a C++ compiler; install them")
    return f"{tool.version} at {tool.path}"


def _synthesis_tool(name: str) -> str:
    from tpugen_synth import tools  # Amaranth is slow to load
    from tpugen_synth.flash import find_loader

    try:
        if name == "openFPGALoader":
            return find_loader()
        tools.find(name)
        return metadata.version(f"yowasp-{name}")
    except ToolError as error:
        return f"optional: {error}"


_CHECKS: dict[str, Callable[[], str]] = {
    "python": lambda: f"{platform.python_version()} on {platform.system()} {platform.machine()}",
    "tpugen": lambda: metadata.version("tpugen"),
    "amaranth": lambda: metadata.version("amaranth"),
    "cocotb": lambda: f"{metadata.version('cocotb')}, with {libpython()}",
    "verilator": _verilator,
    "yosys": lambda: _synthesis_tool("yosys"),
    "nextpnr-ecp5": lambda: _synthesis_tool("nextpnr-ecp5"),
    "nextpnr-gowin": lambda: _synthesis_tool("nextpnr-himbaechel-gowin"),
    "openFPGALoader": lambda: _synthesis_tool("openFPGALoader"),
    "cache": lambda: str(cache_root()),
    "devices": lambda: ", ".join(names_in(ENTRY_POINT_GROUP)),
}


def execute(arguments: argparse.Namespace) -> Report:
    found, problems = {}, {}
    for name, check in _CHECKS.items():
        try:
            found[name] = check()
        except ToolError as error:
            problems[name] = str(error)
    lines = [*found.items(), *((name, f"PROBLEM: {text}") for name, text in problems.items())]
    return Report(aligned(lines), {"found": found, "problems": problems}, failed=bool(problems))
