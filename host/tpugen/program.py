"""Defines `Program`, a compiled model, and the functions that compile or load one."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tpugen.compiler.frontends import is_model, is_tflite, read_model
from tpugen.compiler.frontends.language.files import CONFIG
from tpugen.compiler.graph.ir import Graph, Shapes
from tpugen.compiler.graph.samples import Arrays, read_arrays
from tpugen.compiler.image.binary import Binary
from tpugen.compiler.image.dump import Dump
from tpugen.compiler.image.reader import is_program, unpack
from tpugen.compiler.image.stage import Contents, DeviceStage, HostStage
from tpugen.compiler.image.text import image_text, labelled
from tpugen.compiler.image.writer import pack
from tpugen.compiler.pipeline import no_dump, plan, plan_together, prepare
from tpugen.compiler.plan.allocation import PORTABLE, Deployment
from tpugen.spec.config import Config, optimized
from tpugen.spec.errors import InputError
from tpugen.spec.faults import DeviceFault
from tpugen.spec.files import PathLike, opening, read_bytes, replacing, require_outputs

Calibration = Arrays | PathLike | None


@dataclass(frozen=True, eq=False)
class Model:
    """Holds a model's file as it was when it was compiled, and the graph that was read from it."""

    path: Path
    content: bytes
    graph: Graph


@dataclass(frozen=True, eq=False)
class Program(Contents):
    """Holds a model compiled for `config`. Make one with `tpugen.compile` or `tpugen.load`.

    If the model was calibrated, `quantization_error` gives each layer's RMS error, divided by that
    layer's RMS in float.

    `model` is the original model, and `sources` lists the files that the program was made from.
    `together` is the program that `tpugen.batched` adds, which takes several samples at once. None
    of these three is saved in the program's file.
    """

    model: Model | None = field(default=None, repr=False)
    sources: tuple[Path, ...] = field(default=(), repr=False)
    together: "Program | None" = field(default=None, repr=False)
    leader: "Program | None" = field(default=None, repr=False)  # whose state it shares

    @property
    def batch(self) -> int:
        """Returns how many samples the device takes at once, when a run has several."""
        return self.together.graph.tensors[self.graph.inputs[0]].shape[0] if self.together else 1

    @property
    def macs(self) -> int:
        """Returns the number of multiply-accumulates in one inference of the model."""
        return self.graph.macs

    @property
    def host_ops(self) -> list[str]:
        """Returns the names of the operators that run on the host, and not on the device."""
        graphs = (stage.graph for stage in self.stages if isinstance(stage, HostStage))
        return [str(node.op) for graph in graphs for node in graph.nodes]

    @property
    def binaries(self) -> list[Binary]:
        """Returns the code and weights of each stage that runs on the device, in order."""
        return [stage.binary for stage in self.stages if isinstance(stage, DeviceStage)]

    def save(self, path: PathLike) -> None:
        """Writes the program to a file that `tpugen.load` can read.

        It refuses to replace a file that the program was compiled or loaded from.
        """
        require_outputs([path], self.sources)
        content = pack(self)
        with replacing(path) as partial:
            partial.write_bytes(content)

    def disassemble(self) -> str:
        """Returns a listing of the program, with a line for each instruction.

        Each instruction is listed under the name of the tensor that it helps to make.
        """
        lines = [f"; for {self.config}"]
        for stage in self.stages:
            if isinstance(stage, HostStage):
                lines += [f"; on the host: {node}" for node in stage.graph.nodes]
                continue
            try:
                lines += labelled(stage.binary, self.config)
            except DeviceFault as fault:
                raise InputError(f"the program is damaged: {fault}") from None
        return "\n".join(lines)


def compile_graph(
    graph: Graph,
    config: Config,
    *,
    keep_layers: bool = False,
    sketch: bool = False,
    deployment: Deployment = PORTABLE,
) -> Program:
    stages = plan(graph, config, keep_layers=keep_layers, sketch=sketch, deployment=deployment)
    return Program(config, graph, keep_layers, stages, {})


def compile_together(graphs: Sequence[Graph], config: Config) -> list[Program]:
    """Compiles graphs that have the same state into programs that share it.

    A device then holds the state and the weights only once for all the programs.
    """
    stages = zip(graphs, plan_together(graphs, config), strict=True)
    first, *others = (Program(config, graph, False, (stage,), {}) for graph, stage in stages)
    return [first, *(dataclasses.replace(other, leader=first) for other in others)]


def recompiled(program: Program, config: Config, *, keep_layers: bool = False) -> Program:
    """Compiles a program again for another core, and keeps its objective: cycles or energy."""
    config = dataclasses.replace(config, save_energy=program.config.save_energy)
    stages = plan(program.graph, config, keep_layers=keep_layers)
    return dataclasses.replace(
        program, config=config, keep_layers=keep_layers, stages=stages, together=None
    )


def input_files(*sources: object) -> list[Path]:
    """Returns the files that these sources stand for, ignoring any source that is not a path.

    The list includes an ONNX model's external data, and the CONFIG file in any folder.
    """
    paths = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
    for path in list(paths):
        paths += [path / CONFIG] * path.is_dir()
        if is_model(start := opening(path)) and not is_tflite(start):
            from tpugen.compiler.frontends.onnx.external import external_files  # slow to load

            paths += external_files(read_bytes(path), str(path))
    return paths


def read_graph(
    content: bytes, name: str, calibration: Calibration = None, shapes: Shapes | None = None
) -> tuple[Graph, Mapping[str, float], Model | None]:
    """Reads the graph of a model or a program, in a form that suits any configuration.

    It also returns each layer's error against float, and the `Model` unless the file is a program.
    """
    if is_program(content):
        stored = unpack(content, name)
        return stored.graph, stored.quantization_error, None
    model = Model(Path(name).absolute(), content, read_model(content, name, shapes))
    if isinstance(calibration, str | os.PathLike):
        calibration = read_arrays(calibration)
    return *prepare(model.graph, calibration), model


def compile(
    model: PathLike,
    config: Config | None = None,
    *,
    keep_layers: bool = False,
    calibration: Calibration = None,
    shapes: Shapes | None = None,
    optimize: str | None = None,
    dump: PathLike | None = None,
) -> Program:
    """Compiles a TFLite or ONNX file for `config`, which by default is the `default` preset.

    A float model is quantised by `calibration`, which holds typical inputs. Give them as for
    `tpu.run`, or in a file. Without calibration, a float model runs in bf16 on a core that has
    bf16. `shapes` fixes any sizes that the model's inputs leave open, by the name of the input.

    With `keep_layers`, the program also copies each operator's output to the host, which is slower.
    `optimize` says whether the compiler minimises "cycles" or "energy". `dump` names a folder in
    which to write each of the compiler's levels as text.
    """
    config = optimized(config or Config(), optimize)
    sources = tuple(path.absolute() for path in input_files(model, calibration))
    levels = None if dump is None else Dump(dump, sources)
    graph, errors, read = read_graph(read_bytes(model), str(model), calibration, shapes)
    stages = plan(graph, config, keep_layers=keep_layers, dump=levels.add if levels else no_dump)
    program = Program(config, graph, keep_layers, stages, errors, read, sources)
    if levels:
        levels.add("image", image_text(pack(program)))
        levels.write()
    return program


def load(path: PathLike) -> Program:
    """Reads a saved program. One of an older format or instruction set is compiled again."""
    stored = unpack(read_bytes(path), str(path))
    stages = stored.stages or plan(stored.graph, stored.config, keep_layers=stored.keep_layers)
    contents = dataclasses.replace(stored, stages=stages)
    return Program(**vars(contents), sources=(Path(path).absolute(),))
