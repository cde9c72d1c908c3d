"""Runs YoWASP's builds of Yosys and nextpnr, and the bitstream packers."""

import sys
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from tpugen.spec.errors import ToolError
from tpugen.spec.signals import run_command


def find(tool: str) -> EntryPoint:
    name = tool if tool == "gowin_pack" else f"yowasp-{tool}"  # Apycula's own is in Python
    for script in entry_points(group="console_scripts", name=name):
        return script
    raise ToolError(f'{tool} is not installed; in a clone, run `pip install ".[synth]"`')


def run(tool: str, *arguments: str, folder: Path) -> None:
    """Runs a tool, which sees files by their paths within `folder`."""
    script = find(tool)
    launcher = f"import {script.module}; {script.module}.{script.attr}()"
    run_command(tool, [sys.executable, "-P", "-c", launcher, *arguments], folder)
