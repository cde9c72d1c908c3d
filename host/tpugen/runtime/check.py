"""Compares a device with the golden model and with the model's own runtime, layer by layer."""

import dataclasses

import numpy as np

from tpugen.compiler.graph.ir import Array, Graph
from tpugen.compiler.graph.samples import Arrays, Samples
from tpugen.program import Program, recompiled
from tpugen.runtime.golden_device import GoldenDevice
from tpugen.runtime.references.runtimes import against_runtimes
from tpugen.runtime.tpu import Reference, Result, Runs, Tpu
from tpugen.spec.errors import CheckError


def check(tpu: Tpu, program: Program, x: Arrays) -> Result:
    """Runs a program as `tpu.run` does, and compares every layer with the references.

    The references are the golden model and the model's own runtime. The first layer that differs
    from either raises `CheckError`. The result's `references` say which were used, and why any was
    not.
    """
    samples, state = Samples(x, program.graph), tpu.state(program)
    # The probe shows every layer. It is scheduled differently, so the program is checked as well.
    probe = recompiled(_from_here(tpu, program), program.config, keep_layers=True)
    layers, runs = (_golden_runs(tpu, each, samples.apart()) for each in (probe, program))
    both = [shown | run for shown, run in zip(layers, runs, strict=True)]
    golden = Reference("golden model", True, "every layer equals the golden model")
    references = (golden, *against_runtimes(program, both, state))
    if samples.are_one_batch and program.graph.batching:
        runs = _golden_runs(tpu, program, samples)
    return dataclasses.replace(tpu.result_of(program, samples, runs), references=references)


def _from_here(tpu: Tpu, program: Program) -> Program:
    """Returns a copy of the program whose first state is the program's present state on `tpu`."""
    graph = dataclasses.replace(program.graph, first_state=tpu.state(program))
    return dataclasses.replace(program, graph=graph)


def _golden_runs(tpu: Tpu, program: Program, samples: Samples) -> Runs:
    """Returns the device's tensors for each sample, once they prove equal to the golden model's.

    The state that the runs leave must be equal too.
    """
    golden, twin, graph = Tpu(GoldenDevice(program.config)), _from_here(tpu, program), program.graph
    runs = tpu.tensors_of(program, samples)
    _require_same_bits(graph, runs, golden.tensors_of(twin, samples))
    found, expected = (
        [{graph.state[name]: x for name, x in state.items()}]
        for state in (tpu.state(program), golden.state(twin))
    )
    _require_same_bits(graph, found, expected)
    return runs


def _require_same_bits(graph: Graph, runs: Runs, golden: Runs) -> None:
    for node in graph.nodes:
        if (name := node.outputs[0]) not in golden[0]:
            continue
        found, expected = (np.stack([run[name] for run in each]) for each in (runs, golden))
        if len(wrong := np.argwhere(_bits(found) != _bits(expected))):
            sample, *place = first = tuple(wrong[0].tolist())
            raise CheckError(
                f"{node} is the first layer that differs from the golden model, in "
                f"{len(wrong):,} of {expected.size:,} values; in sample {sample}, at {place} the "
                f"device gave {found[first]}, not {expected[first]}"
            )


def _bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")
