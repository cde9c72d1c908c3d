"""How fast the default core simulates, beside its array alone under the same Verilator flags."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tpugen
from tpugen.compiler.graph.builder import matmul_graph
from tpugen.compiler.graph.ir import Tensor
from tpugen.program import compile_graph
from tpugen_cosim.native import simulator
from tpugen_cosim.sources import stored_verilog
from tpugen_hdl import Mxu
from tpugen_hdl.verilog import convert

_TURNS = 5  # the two take turns, and the fastest of each counts
_BARE_CYCLES = 500_000


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def rates() -> tuple[float, float]:
    """Cycles a second of `rtl`, through its driver, and of the bare array."""
    config = tpugen.Config()
    verilog = stored_verilog(convert(Mxu(config.rows, config.cols, taps=config.taps)))
    bare = simulator("bare array's", [verilog], Path(__file__).with_name("bare_array.cpp"))
    command = [str(bare), str(_BARE_CYCLES)]
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 256, 256), np.int8)
    program = compile_graph(matmul_graph(len(a), Tensor("b", b.shape, "int8", data=b)), config)
    with tpugen.open("rtl", config) as tpu:
        turns = [
            (
                _seconds(lambda: tpu.run(program, a)),
                _seconds(lambda: subprocess.run(command, check=True, capture_output=True)),
            )
            for _ in range(_TURNS)
        ]
    whole, alone = np.min(turns, axis=0)
    return tpu.counters.cycles / whole, _BARE_CYCLES / alone


def main() -> None:
    whole, alone = rates()
    print(
        f"rtl runs {whole:,.0f} cycles a second: {whole / alone:.0%} of the array's {alone:,.0f}."
    )


if __name__ == "__main__":
    main()
