"""Prints docs/firmware.md's table: the MLPerf Tiny models from C, with the TPU and without."""

from collections.abc import Iterable

import numpy as np

import tpugen
from benchmarks.baseline import run_on_cpu
from benchmarks.models import MODELS, model_file
from benchmarks.networks import ANDLA, Row, line
from tpugen.runtime.random_inputs import random_inputs


def measured(tpu: tpugen.Tpu, name: str) -> tuple[int, int]:
    """Cycles from the call to its return, and those of the core alone."""
    program = tpugen.compile(model_file(name), tpu.config)
    x, expected = known_answer(program)
    result = tpu.run(program, x)
    np.testing.assert_array_equal(result.outputs, expected)
    return tpu.device.call_cycles, result.counters.cycles


def on_cpu_alone(name: str) -> int:
    program = tpugen.compile(model_file(name))
    x, expected = known_answer(program)
    output, cycles = run_on_cpu(program.graph, x)
    np.testing.assert_array_equal(output, expected)
    return cycles


def known_answer(program: tpugen.Program) -> tuple[np.ndarray, np.ndarray]:
    graph = program.graph
    (x,) = random_inputs(graph, [graph.tensors[graph.inputs[0]]]).values()
    return x, tpugen.open("golden", program.config).run(program, x).outputs


def _row(title: str, counts: Iterable[int]) -> Row:
    return title, [f"{count:,}" for count in counts]


def main() -> None:
    baseline = [on_cpu_alone(name) for name in MODELS]
    for memory, title in (("sram", "on-chip RAM"), ("sdram", "SDRAM")):
        with tpugen.open(f"soc:{memory}") as tpu:
            calls, cores = zip(*(measured(tpu, name) for name in MODELS), strict=True)
        print(line(_row(f"**From {title} (RTL)**", calls)))
        print(line(_row("Of which the core's", cores)))
        gains = [f"{slow / fast:,.0f}×" for slow, fast in zip(baseline, calls, strict=True)]
        print(line(("Speed-up over plain C", gains)), flush=True)
    print(line(_row("Plain C loops, from on-chip RAM (RTL)", baseline)))
    print(line((ANDLA[0], ANDLA[1][: len(MODELS)])))


if __name__ == "__main__":
    main()
