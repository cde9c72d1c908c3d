"""Compares a device with the golden model, layer by layer."""

import numpy as np

from tpugen.compiler.program import Program, compile_graph
from tpugen.compiler.samples import Arrays
from tpugen.runtime.golden_device import GoldenDevice
from tpugen.runtime.tpu import Result, Tpu
from tpugen.spec.errors import CheckError


def _bits(values: np.ndarray) -> np.ndarray:
    return values.view(f"u{values.itemsize}")


def check(tpu: Tpu, program: Program, x: Arrays) -> Result:
    """As `tpu.run`, but raise `CheckError` for the first layer that differs from golden's."""
    golden = Tpu(GoldenDevice(program.config))
    # The probe shows every layer. It is scheduled differently, so the program is checked as well.
    probe = compile_graph(program.graph, program.config, keep_layers=True)
    for candidate in (probe, program):
        result = tpu.run(candidate, x)
        expected = golden.run(candidate, x).layers
        for node in program.graph.nodes:
            name = node.outputs[0]
            if name in expected and len(
                wrong := np.argwhere(_bits(result.layers[name]) != _bits(expected[name]))
            ):
                first = tuple(wrong[0].tolist())
                raise CheckError(
                    f"{node} is the first layer that differs from the golden model, in "
                    f"{len(wrong):,} of {expected[name].size:,} values; at {list(first)} the "
                    f"device gave {result.layers[name][first]}, not {expected[name][first]}"
                )
    return result
