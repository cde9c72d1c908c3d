"""Runs any program, on one chip or on all of a pod's chips at once."""

import functools
from collections.abc import Container, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Protocol, runtime_checkable

from tpugen.compiler.graph import batching
from tpugen.compiler.graph.ir import Array, Graph
from tpugen.compiler.graph.meanings import results_of
from tpugen.compiler.image.stage import DeviceStage, HostStage, Stage
from tpugen.program import Program
from tpugen.runtime.chip import Chip, Value
from tpugen.runtime.limits import InputLimits
from tpugen.spec.config import Config
from tpugen.spec.progress import counted
from tpugen.spec.registers import Counters

Values = dict[str, Value]
Sample = Sequence[Values]  # each chip's share


class Chips(Protocol):
    """Describes what a program can run on: a `Tpu`, a `Pod` or a `Slice`."""

    config: Config

    @property
    def solo(self) -> Chip | None:
        """Returns the one chip of a `Tpu`, or None for a pod or a slice."""

    def dispatch(
        self, stage: DeviceStage, sample: Sample, spent: Container[str]
    ) -> Future[Counters]:
        """Runs a stage, and adds its results to each chip's values.

        It may overwrite the values that are named in `spent`.
        """


@runtime_checkable
class Firmware(Protocol):
    """Describes a device with a CPU of its own, which runs all of a program's stages.

    Besides `infer`, it has a `Device`'s methods for registers, and its `reset` and `close`.
    """

    config: Config  # with the settings of its own memory

    def infer(
        self, program: Program, inputs: Mapping[str, Array]
    ) -> tuple[dict[str, Array], Counters]:
        """Runs the program once, and returns what each stage made and the counters of them all."""


class Runner:
    def __init__(self, chips: Chips, program: Program) -> None:
        self._chips, self._program = chips, program

    def run(
        self, samples: Sequence[Sample], *, one_batch: bool = False
    ) -> Iterator[Future[Counters]]:
        """Adds what the stages make to each sample's inputs, and yields each device stage's cost.

        A stage takes all the samples in turn, so that its weights are uploaded once.
        """
        stages, chip = self._program.stages, self._chips.solo
        device = chip and chip.device
        if isinstance(device, Firmware):
            *_, counters = (
                self._on_firmware(device, values) for (values,) in counted(samples, "Samples")
            )
            yield settled(counters)
            return
        for number, stage in enumerate(stages, 1):
            if isinstance(stage, HostStage):
                for values in (share for sample in counted(samples, "Samples") for share in sample):
                    self._on_host(stage.graph, values)
            elif len(samples) > 1 and chip and chip.can_overlap(stage):
                yield settled(chip.overlap(stage, [values for (values,) in samples]))
            else:
                read_later = {tensor.name for later in stages[number:] for tensor in later.inputs}
                spent = self._program.graph.state.keys() - read_later
                each = counted(samples, "Samples")
                *_, last = (self._chips.dispatch(stage, sample, spent) for sample in each)
                yield last
            if one_batch:
                self._share_extremes(stage, [share for sample in samples for share in sample])

    def _on_firmware(self, device: Firmware, values: Values) -> Counters:
        inputs = {name: values[name].fetch() for name in self._program.graph.inputs}
        made, counters = device.infer(self._program, inputs)
        values |= {name: Value(x) for name, x in made.items()}
        return counters

    @functools.cached_property
    def _limits(self) -> InputLimits:
        return InputLimits(self._program)

    def _on_host(self, graph: Graph, values: Values) -> None:
        known = {name: values[name].fetch() for name in (*self._program.graph.given, *graph.inputs)}
        for node in graph.nodes:
            self._limits.admit_late(node, known)
            known |= results_of(graph, node, known)
        values |= {name: Value(known[name]) for name in graph.outputs}

    def _share_extremes(self, stage: Stage, runs: Sequence[Values]) -> None:
        made = {tensor.name for tensor in stage.outputs}
        for node in self._program.graph.nodes:
            if (name := node.outputs[0]) in made and batching.spans_batch(node):
                extreme = Value(batching.extreme_of(node, [run[name].fetch() for run in runs]))
                for run in runs:
                    run[name] = extreme


def settled(counters: Counters) -> Future[Counters]:
    future = Future[Counters]()
    future.set_result(counters)
    return future


def slowest(counters: Sequence[Counters]) -> Counters:
    return max(counters, key=lambda own: own.cycles)
