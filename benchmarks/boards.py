"""Each board's resources, Fmax and speed on kws, and large networks from SDRAM, as Markdown tables.

It reads the reports that `make synth BOARD=...` left in build/.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import tpugen
from benchmarks.models import model_file, random_input
from examples.resnet18.classify import PORTRAIT, calibration_samples, prepared
from examples.resnet18.export import export
from tpugen_cosim.board_sim import BoardSim
from tpugen_synth import BOARDS, Board

BOARDS_HEAD = (
    "| Board | Array | LUTs | FFs | DSPs | BRAMs | Clock, MHz | Fmax, MHz "
    "| kws a second | Over the UART | Over Ethernet |\n| --- | --- |" + " ---: |" * 9
)
NETWORKS_HEAD = (
    "| Network | Cycles | Modelled | Array busy | Utilisation | Inferences a second |\n| --- |"
    + " ---: |" * 5
)
SAMPLES = 4


def inferences_a_second(board: Board, *, ethernet: bool = False) -> tuple[float, float]:
    """By the core's counter; then in a long stream, from what more samples add to a run."""
    device = BoardSim(None, board=board, real_baud=not ethernet, ethernet=ethernet)
    with tpugen.Tpu(device) as tpu:
        program = tpugen.compile(model_file("kws"), tpu.config)
        clocks = []
        for samples in (1, SAMPLES, 2 * SAMPLES):
            tpu.run(program, np.concatenate([random_input(program)] * samples))
            clocks.append(device.port.clocks)
    hertz = board.clock_mhz * 1e6
    return hertz / tpu.counters.cycles, hertz * SAMPLES / np.diff(clocks, 2)[0]


def board_row(board: Board, report: Path) -> str:
    figures = json.loads(report.read_text())
    cells = [
        f"`{board.name}`",
        "{rows}×{cols}".format(**figures["config"]),
        *(f"{figures[name]:,}" for name in ("luts", "ffs", "dsps", "brams", "clock_mhz")),
        f"{figures['fmax_mhz']:.1f}" if figures["fmax_mhz"] else "",
        *(f"{rate:,.0f}" for rate in inferences_a_second(board)),
        f"{inferences_a_second(board, ethernet=True)[1]:,.0f}" if board.address else "",
    ]
    return f"| {' | '.join(cells)} |"


def network_row(name: str, model: Path, x: np.ndarray | None = None, **options: object) -> str:
    """It raises unless the outputs are the golden model's."""
    with tpugen.open("board-sim", board="ulx3s-85f") as tpu:
        program = tpugen.compile(model, tpu.config, **options)
        result = tpu.run(program, x := random_input(program) if x is None else x)
    with tpugen.open("golden", tpu.config) as golden:
        np.testing.assert_array_equal(result.outputs, golden.run(program, x).outputs)
    counters, modelled = result.counters, tpugen.estimate(model, tpu.config, **options)
    return (
        f"| {name} | {counters.cycles:,} | {modelled.cycles:,} "
        f"| {counters.array_active / counters.cycles:.1%} | {result.utilization:.1%} "
        f"| {tpu.config.clock_mhz * 1e6 / counters.cycles:.1f} |"
    )


def print_boards() -> None:
    print(BOARDS_HEAD)
    for name, board in BOARDS.items():
        if (report := Path("build", name, "report.json")).exists():
            print(board_row(board, report), flush=True)
        else:
            print(f"{name} is left out: run `make synth BOARD={name}`", file=sys.stderr)


def print_networks() -> None:
    print(NETWORKS_HEAD)
    print(network_row("MobileNetV2", model_file("MobileNetV2")), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(export(), model := Path(folder, "model.onnx"))
        x = prepared(Image.open(PORTRAIT))[None]
        print(network_row("ResNet-18", model, x, calibration=calibration_samples()))


if __name__ == "__main__":
    print_boards()
    print()
    print_networks()
