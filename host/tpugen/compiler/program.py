"""A compiled model, and the ways to get one."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from tpugen.compiler import program_file
from tpugen.compiler.binary import Binary
from tpugen.compiler.frontends import read_model
from tpugen.compiler.graph import Graph, Shapes
from tpugen.compiler.pipeline import plan, prepare
from tpugen.compiler.placement import Stage
from tpugen.compiler.samples import Arrays, read_arrays
from tpugen.spec.config import Config
from tpugen.spec.disassembly import disassemble
from tpugen.spec.encoding import decode
from tpugen.spec.errors import InputError
from tpugen.spec.faults import DeviceFault
from tpugen.spec.files import PathLike, read_bytes, replacing

Calibration = Arrays | PathLike | None


@dataclass(frozen=True, eq=False)
class Program:
    """A model compiled for `config`. Make one with `tpugen.compile` or `tpugen.load`.

    If it was calibrated, `quantization_error` has each layer's RMS error over its RMS in float.
    """

    config: Config
    graph: Graph = field(repr=False)
    keep_layers: bool
    stages: tuple[Stage, ...] = field(repr=False)
    quantization_error: Mapping[str, float] = field(repr=False)

    @property
    def macs(self) -> int:
        """Multiply-accumulates in one inference of the model."""
        return self.graph.macs

    @property
    def host_ops(self) -> list[str]:
        """The operators that are left to the host."""
        return [node.op for stage in self.stages if not stage.binary for node in stage.graph.nodes]

    @property
    def binaries(self) -> list[Binary]:
        return [stage.binary for stage in self.stages if stage.binary]

    def save(self, path: PathLike) -> None:
        content = program_file.pack(program_file.Contents(**vars(self)))
        with replacing(path) as partial:
            partial.write_bytes(content)

    def disassemble(self) -> str:
        """A line for each instruction, under the name of the tensor that it helps to make."""
        lines = [f"; for {self.config}"]
        for stage in self.stages:
            if stage.binary is None:
                lines += [f"; on the host: {node}" for node in stage.graph.nodes]
                continue
            labels = dict(stage.binary.labels)
            try:
                for index, instruction in enumerate(decode(stage.binary.code, self.config)):
                    if index in labels:
                        lines.append(f"; {labels[index]!r}")
                    lines.append(f"{index:6}  {disassemble(instruction)}")
            except DeviceFault as fault:
                raise InputError(f"the program is damaged: {fault}") from None
        return "\n".join(lines)


def compile_graph(
    graph: Graph,
    config: Config,
    *,
    keep_layers: bool = False,
    errors: Mapping[str, float] | None = None,
) -> Program:
    stages = plan(graph, config, keep_layers=keep_layers)
    return Program(config, graph, keep_layers, stages, errors or {})


def read_graph(
    content: bytes, name: str, calibration: Calibration = None, shapes: Shapes | None = None
) -> tuple[Graph, Mapping[str, float]]:
    """Of a model or a program, for any configuration; and its layers' errors against float."""
    if program_file.is_program(content):
        stored = program_file.unpack(content, name)
        return stored.graph, stored.quantization_error
    graph = read_model(content, name, shapes)
    if isinstance(calibration, str | os.PathLike):
        calibration = read_arrays(calibration)
    return prepare(graph, calibration)


def compile(
    model: PathLike,
    config: Config | None = None,
    *,
    keep_layers: bool = False,
    calibration: Calibration = None,
    shapes: Shapes | None = None,
) -> Program:
    """Compile a TFLite or ONNX file, by default for the `default` preset.

    A float model is quantised by `calibration`: typical inputs, as for `tpu.run` or in a file.
    Without it, it runs in bf16 on a core that has that. `shapes` fixes an ONNX model's inputs.
    With `keep_layers` the program also copies each operator's output to the host, which is slower.
    """
    graph, errors = read_graph(read_bytes(model), str(model), calibration, shapes)
    return compile_graph(graph, config or Config(), keep_layers=keep_layers, errors=errors)


def load(path: PathLike) -> Program:
    """Read a saved program. One for another version of the instruction set is compiled again."""
    stored = program_file.unpack(read_bytes(path), str(path))
    stages = stored.stages or plan(stored.graph, stored.config, keep_layers=stored.keep_layers)
    return Program(
        stored.config, stored.graph, stored.keep_layers, stages, stored.quantization_error
    )
