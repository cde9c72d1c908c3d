"""Loads a bitstream into a board."""

import shutil
import subprocess
from pathlib import Path

from tpugen.spec.errors import ToolError
from tpugen.spec.files import PathLike
from tpugen.spec.signals import stoppable
from tpugen_synth.boards import Board, find_board


def find_loader() -> str:
    if path := shutil.which("openFPGALoader"):
        return path
    raise ToolError(
        "flashing needs openFPGALoader; get it with `apt install openfpgaloader` or "
        "`brew install openfpgaloader`"
    )


@stoppable()
def flash(board: str | Board, bitstream: PathLike) -> None:
    """Loads a bitstream into the FPGA's configuration memory, where it stays until power-off."""
    command = [find_loader(), "-b", find_board(board).loader_name, str(Path(bitstream).absolute())]
    if status := subprocess.run(command, stdout=2).returncode:
        raise ToolError(f"openFPGALoader failed with status {status}; {bitstream} is still there")
