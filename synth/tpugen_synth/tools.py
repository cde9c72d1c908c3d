"""Runs YoWASP's builds of Yosys, nextpnr and the bitstream packers."""

import subprocess
import sys
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from tpugen.spec.errors import ToolError


def find(tool: str) -> EntryPoint:
    for script in entry_points(group="console_scripts", name=f"yowasp-{tool}"):
        return script
    raise ToolError(f'{tool} is not installed; in a clone, run `pip install ".[synth]"`')


def run(tool: str, *arguments: str, folder: Path) -> None:
    """The tool sees files by their paths within `folder`."""
    script = find(tool)
    launcher = f"import {script.module}; {script.module}.{script.attr}()"
    done = subprocess.run(
        [sys.executable, "-P", "-c", launcher, *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode:
        ending = "\n".join(line[:200] for line in done.stdout.splitlines()[-10:])
        raise ToolError(f"{tool} failed with status {done.returncode}:\n{ending}")
