"""A compiled model, and the ways to get one."""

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
    """A model's file as it was when it was compiled, and what the front end made of it."""

    path: Path
    content: bytes
    graph: Graph


@dataclass(frozen=True, eq=False)
class Program(Contents):
    """A model compiled for `config`. Make one with `tpugen.compile` or `tpugen.load`.

    If it was calibrated, `quantization_error` has each layer's RMS error over its RMS in float.
    Its file holds neither its `model` nor its `sources`, the files that it was made from, nor the
    program that `tpugen.batched` adds, which takes several samples `together`.
    """

    model: Model | None = field(default=None, repr=False)
    sources: tuple[Path, ...] = field(default=(), repr=False)
    together: "Program | None" = field(default=None, repr=False)
    leader: "Program | None" = field(default=None, repr=False)  # whose state it shares

    @property
    def batch(self) -> int:
        """Samples that the device takes at once, when a run has several."""
        return self.together.graph.tensors[self.graph.inputs[0]].shape[0] if self.together else 1

    @property
    def macs(self) -> int:
        """Multiply-accumulates in one inference of the model."""
        return self.graph.macs

    @property
    def host_ops(self) -> list[str]:
        """The operators that are left to the host."""
        graphs = (stage.graph for stage in self.stages if isinstance(stage, HostStage))
        return [str(node.op) for graph in graphs for node in graph.nodes]

    @property
    def binaries(self) -> list[Binary]:
        return [stage.binary for stage in self.stages if isinstance(stage, DeviceStage)]

    def save(self, path: PathLike) -> None:
        require_outputs([path], self.sources)
        content = pack(self)
        with replacing(path) as partial:
            partial.write_bytes(content)

    def disassemble(self) -> str:
        """A line for each instruction, under the name of the tensor that it helps to make."""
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
    """For graphs with the same state. A device then holds it, and their weights, once for all."""
    stages = zip(graphs, plan_together(graphs, config), strict=True)
    first, *others = (Program(config, graph, False, (stage,), {}) for graph, stage in stages)
    return [first, *(dataclasses.replace(other, leader=first) for other in others)]


def recompiled(program: Program, config: Config, *, keep_layers: bool = False) -> Program:
    """For another core, and still by its own objective."""
    config = dataclasses.replace(config, save_energy=program.config.save_energy)
    stages = plan(program.graph, config, keep_layers=keep_layers)
    return dataclasses.replace(
        program, config=config, keep_layers=keep_layers, stages=stages, together=None
    )


def input_files(*sources: object) -> list[Path]:
    """Those that are paths, with any ONNX model's external data, and any folder's CONFIG."""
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
    """Of a model or a program, for any configuration; and its layers' errors against float."""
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
    """Compile a TFLite or ONNX file, by default for the `default` preset.

    A float model is quantised by `calibration`: typical inputs, as for `tpu.run` or in a file.
    Without it, it runs in bf16 on a core that has that. `shapes` fixes inputs' open sizes.
    With `keep_layers` the program also copies each operator's output to the host, which is slower.
    It chooses by "cycles" or by "energy", as `optimize` says. `dump` is a folder, for the text of
    each of the compiler's levels.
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
    """Read a saved program. One of an older format or instruction set is compiled again."""
    stored = unpack(read_bytes(path), str(path))
    stages = stored.stages or plan(stored.graph, stored.config, keep_layers=stored.keep_layers)
    contents = dataclasses.replace(stored, stages=stages)
    return Program(**vars(contents), sources=(Path(path).absolute(),))
