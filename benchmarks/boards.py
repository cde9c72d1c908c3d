"""Each board's resources, Fmax and speed on kws, as a Markdown table.

It reads the reports that `make synth BOARD=...` left in build/.
"""

import json
import sys
from pathlib import Path

import tpugen
from benchmarks.models import model_file, random_input
from tpugen_cosim.board_sim import BoardSim
from tpugen_synth import BOARDS, Board

HEAD = (
    "| Board | Array | LUTs | FFs | DSPs | BRAMs | Clock, MHz | Fmax, MHz "
    "| kws a second | With the link |\n| --- | --- |" + " ---: |" * 8
)


def inferences_a_second(board: Board) -> tuple[float, float]:
    """By the core's counter; then with every frame of one inference, the weights already there."""
    program = tpugen.compile(model_file("kws"), board.config)
    device = BoardSim(None, board=board, real_baud=True)
    with tpugen.Tpu(device) as tpu:
        tpu.run(program, random_input(program))
        start = device.port.clocks
        cycles = tpu.run(program, random_input(program)).counters.cycles
    return board.clock_mhz * 1e6 / cycles, board.clock_mhz * 1e6 / (device.port.clocks - start)


def row(board: Board, report: Path) -> str:
    figures = json.loads(report.read_text())
    cells = [
        f"`{board.name}`",
        "{rows}×{cols}".format(**figures["config"]),
        *(f"{figures[name]:,}" for name in ("luts", "ffs", "dsps", "brams", "clock_mhz")),
        f"{figures['fmax_mhz']:.1f}",
        *(f"{rate:,.0f}" for rate in inferences_a_second(board)),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    print(HEAD)
    for name, board in BOARDS.items():
        if (report := Path("build", name, "report.json")).exists():
            print(row(board, report), flush=True)
        else:
            print(f"{name} is left out: run `make synth BOARD={name}`", file=sys.stderr)


if __name__ == "__main__":
    main()
