"""Defines `Tpu`, an open device that runs programs and matrix products."""

import dataclasses
import weakref
from collections.abc import Container, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpugen.compiler.graph import batching
from tpugen.compiler.graph.builder import matmul_graph
from tpugen.compiler.graph.ir import Array, Tensor
from tpugen.compiler.graph.samples import Arrays, Samples
from tpugen.compiler.image.stage import DeviceStage
from tpugen.program import Program, compile_graph
from tpugen.runtime.chip import Chip, Value
from tpugen.runtime.device import Closing, Device, Queueing, Simulator, connect
from tpugen.runtime.limits import require_admissible
from tpugen.runtime.runner import Firmware, Runner, Sample, Values, settled
from tpugen.spec.activity import Activity
from tpugen.spec.config import Config, require_match
from tpugen.spec.errors import InputError
from tpugen.spec.progress import counted
from tpugen.spec.ranges import pieces
from tpugen.spec.registers import Counters

Runs = list[dict[str, Array]]  # the tensors of each sample
_WORTH_SPREADING = 50_000  # cycles, which take far longer than starting a simulator


@dataclass(frozen=True)
class Reference:
    """Records a reference that `check` compared with and what it found, or why it could not."""

    name: str
    used: bool
    detail: str


@dataclass(frozen=True, eq=False)
class Result:
    """Holds the outputs of a run, and what the run cost.

    `outputs` is an array, or a dictionary of arrays by name, and is stacked as the input was.
    `layers` holds each tensor that the device handed back, by name, in the order they were made.
    Only `tpugen.check` fills in `references`.

    `counters` and `utilization` describe one inference. If the device took the other samples
    `batch` at a time, each of those batches took `batch_cycles`.
    """

    outputs: Any  # an array, or a dictionary of them
    counters: Counters
    utilization: float | None  # the model's MACs over the array's peak; none without cycles
    layers: dict[str, Array]
    references: tuple[Reference, ...] = ()  # only from `check`
    batch: int = 1
    batch_cycles: int | None = None


class Tpu(Closing):
    """Runs programs and matrix products on an open device. Get one from `tpugen.open`.

    `counters` holds the counters of the last inference or product. Close the TPU with `close`, or
    use it in a `with` block.
    """

    def __init__(self, device: Device, config: Config | None = None) -> None:
        """Reads the core's parameters from the device, and takes other settings from `config`."""
        self._chip = Chip(device)
        self.device = device
        config = device.config if isinstance(device, Firmware) else config
        self.config = dataclasses.replace(config or Config(), **self._chip.config.core)
        if isinstance(device, Queueing):
            self.config = self.config.on_one_port(**device.settings)
        self.counters = Counters()
        self.activities: list[Activity] = []  # of each stage, if the device was watching
        self._batch_cycles: int | None = None  # if the last run had batches
        self._states = weakref.WeakKeyDictionary[Program, Values]()

    def run(self, program: Program, x: Arrays) -> Result:
        """Runs a program on `x`: one sample in the model's input shape, or several along axis 0.

        A sample that lacks its batch axis gives outputs that lack theirs. A model with several
        inputs takes a dictionary of them by name, and a model with several outputs gives such a
        dictionary.

        If the program has state, the samples are consecutive steps, and the next run goes on from
        the last of them.
        """
        samples = Samples(x, program.graph)
        return self.result_of(program, samples, self.tensors_of(program, samples))

    def matmul(self, a: Array, b: Array) -> Array:
        """Multiplies the M×K matrix `a` by the K×N matrix `b`, which streams in as the weights.

        Both must have the same type. int8 gives int32, and bf16 or FP8 gives float32.
        """
        a, b, types = np.asarray(a), np.asarray(b), [f.dtype.name for f in self.config.formats]
        if a.dtype != b.dtype or a.dtype.name not in types:
            raise InputError(
                f"matmul takes {' or '.join(types)} matrices of one type on this core, "
                f"not {a.dtype} and {b.dtype}"
            )
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
            raise InputError(f"matmul takes M×K and K×N, not {list(a.shape)} and {list(b.shape)}")
        graph = matmul_graph(len(a), Tensor("b", b.shape, b.dtype.name, data=b))
        return self.run(compile_graph(graph, self.config), a).outputs

    def state(self, program: Program) -> dict[str, Array]:
        """Returns a copy of the state that the program's next step will start from, by name."""
        return {name: value.fetch().copy() for name, value in self._state(program).items()}

    def reset_state(self, program: Program) -> None:
        """Makes the program's next step start from the first values of its state."""
        self._states.pop(program.leader or program, None)

    def reset(self) -> None:
        """Stops any run, and leaves the device as it is after power-up.

        The state of every program returns to its first values.
        """
        self._states.clear()
        self._chip.forget()
        self._chip.reset()

    def close(self) -> None:
        """Releases the device. Any state that is still only on the device is lost."""
        self._chip.forget()
        self.device.close()

    @property
    def solo(self) -> Chip:
        """Returns the driver of the TPU's one chip.

        Together with `dispatch`, this lets the runner treat a `Tpu` as a pod of one chip.
        """
        return self._chip

    def dispatch(
        self, stage: DeviceStage, sample: Sample, spent: Container[str]
    ) -> Future[Counters]:
        """Runs one stage for the runner, and adds the stage's results to the sample's values."""
        (values,) = sample
        self._chip.prepare(stage, values, spent)
        counters = self._chip.execute(stage.binary)
        values |= self._chip.results(stage)
        return settled(counters)

    def tensors_of(self, program: Program, samples: Samples) -> Runs:
        """Runs the samples, and returns each one's inputs and the tensors that its stages hand on.

        This is the first half of `run`.
        """
        require_match(program.config, self.config)
        require_admissible(program, samples)
        graph, each, self._batch_cycles = program.graph, samples.each, None
        if graph.state:
            runner, steps = Runner(self, program), [_values(sample) for sample in each]
            for values in counted(steps, "Steps"):
                self._step(runner, program, values)
            runs = list(map(_fetched, steps))
        elif (
            samples.are_one_batch and graph.batching and any(map(batching.spans_batch, graph.nodes))
        ):
            runs = self._in_turn(program, each, one_batch=True)
        elif program.together and len(each) > 2:
            runs = self._in_batches(program.together, each[:-1], program.batch)
            runs += self._in_turn(program, each[-1:])  # which measures one inference
        else:
            runs = self._spread(program, each)
        constants = {n: t.data for n in graph.outputs if (t := graph.tensors[n]).data is not None}
        return [constants | run for run in runs]

    def result_of(
        self, program: Program, samples: Samples, runs: Sequence[dict[str, Array]]
    ) -> Result:
        """Makes a `Result` from what `tensors_of` returned. This is the second half of `run`."""
        graph = program.graph

        def stacked(name: str) -> Array:
            # Copies, as one may be a view of the program's constants or of its state.
            results = [run[name].copy() for run in runs]
            if samples.are_one_batch and graph.batching and name in graph.outputs:
                return batching.joined(graph, name, results)
            return samples.stacked(results)

        made = (t.name for s in program.stages if isinstance(s, DeviceStage) for t in s.outputs)
        layers, outputs = (
            {name: stacked(name) for name in names if name not in graph.state.values()}
            for names in (made, graph.outputs)
        )
        peak = self.counters.cycles * self.config.rows * self.config.cols
        utilization = program.macs / peak if peak else None
        given = outputs.popitem()[1] if len(outputs) == 1 else outputs
        batch = 1 if self._batch_cycles is None else program.batch
        return Result(
            given, self.counters, utilization, layers, (), batch, self._batch_cycles or None
        )

    def _in_turn(self, program: Program, each: Runs, *, one_batch: bool = False) -> Runs:
        runs = list(map(_values, each))
        self._measure(Runner(self, program).run([[run] for run in runs], one_batch=one_batch))
        return list(map(_fetched, runs))

    def _in_batches(self, together: Program, each: Runs, size: int) -> Runs:
        """Runs the samples `size` at a time. Copies of the last sample fill up the last batch."""
        filled = [*each, *each[-1:] * (-len(each) % size)]
        batches = [
            {name: np.concatenate([filled[n][name] for n in own]) for name in each[0]}
            for own in pieces(range(len(filled)), size)
        ]
        runs = self._spread(together, batches)
        self._batch_cycles = self.counters.cycles
        places = (divmod(number, size) for number in range(len(each)))
        return [{name: x[n : n + 1] for name, x in runs[run].items()} for run, n in places]

    def _spread(self, program: Program, each: Runs) -> Runs:
        """Runs the samples, and shares them among copies of a simulator if the run is long.

        Each copy takes some of the samples, on a CPU core of its own.
        """
        array_cycles = len(each) * program.macs // (self.config.rows * self.config.cols)
        weight_rows = len(each) * sum(len(b.weights) for b in program.binaries) // self.config.cols
        is_long = max(array_cycles, weight_rows) >= _WORTH_SPREADING
        # With CMEM, the run that is measured must be one that finds its weights there.
        is_worth_it = is_long and len(each) > 1 and not self.config.cmem_bytes
        if not (is_worth_it and isinstance(self.device, Simulator)):
            return self._in_turn(program, each)
        with ThreadPoolExecutor(len(each)) as pool, self.device.twins(len(each) - 1) as twins:
            *shares, own = np.array_split(range(len(each)), len(twins) + 1)
            jobs = [
                pool.submit(Tpu(twin, self.config)._in_turn, program, [each[n] for n in share])
                for twin, share in zip(twins, shares, strict=True)
            ]
            last = self._in_turn(program, [each[n] for n in own])
            return [*(run for job in jobs for run in job.result()), *last]

    def _state(self, program: Program) -> Values:
        return self._states.get(program.leader or program) or _values(program.graph.first_state)

    def _step(self, runner: Runner, program: Program, values: Values) -> None:
        """Runs one step of a program with state. The state is in `values` only during the step."""
        # The next state may be a view of an input, which the caller is free to change.
        values |= {name: Value(value.fetch().copy()) for name, value in values.items()}
        values |= self._state(program)
        self._measure(runner.run([[values]]))
        pairs = program.graph.state
        self._states[program.leader or program] = {
            old: values.pop(new) for old, new in pairs.items()
        }
        for name in pairs:
            del values[name]

    def _measure(self, stages: Iterable[Future[Counters]]) -> None:
        self.counters, self.activities = Counters(), []
        for counters in stages:
            self.counters += counters.result()
            self.activities.append(getattr(self.device, "activity", Activity)())


def _values(tensors: Mapping[str, Array]) -> Values:
    return {name: Value(x) for name, x in tensors.items()}


def _fetched(values: Values) -> dict[str, Array]:
    return {name: value.fetch() for name, value in values.items()}


def open(device: str = "rtl", config: Config | None = None, **options: Any) -> Tpu:
    """Opens a device by name, such as "rtl" or "golden", and returns a `Tpu` that runs on it.

    `options` go to the device: `rtl` takes `trace` and `watch`, and `board-sim` takes `board`.
    """
    return Tpu(connect(device, config, **options), config)
