"""A compiled model, and the ways to get one."""

from dataclasses import dataclass, field

from tpugen.compiler import program_file
from tpugen.compiler.binary import Binary
from tpugen.compiler.frontends.tflite import is_tflite, read_tflite
from tpugen.compiler.graph import Graph
from tpugen.compiler.pipeline import build
from tpugen.compiler.placement import split_graph
from tpugen.spec.config import Config
from tpugen.spec.encoding import decode, disassemble
from tpugen.spec.errors import InputError
from tpugen.spec.faults import DeviceFault
from tpugen.spec.files import PathLike, read_bytes, replacing


@dataclass(frozen=True, eq=False)
class Program:
    """A model compiled for `config`. Make one with `tpugen.compile` or `tpugen.load`."""

    config: Config
    graph: Graph = field(repr=False)
    keep_layers: bool
    binary: Binary = field(repr=False)

    @property
    def macs(self) -> int:
        """Multiply-accumulates in one inference of the model."""
        return self.graph.macs

    @property
    def host_ops(self) -> list[str]:
        """The operators that are left to the host."""
        return [node.op for node in split_graph(self.graph)[1]]

    def save(self, path: PathLike) -> None:
        content = program_file.pack(self.config, self.graph, self.keep_layers, self.binary)
        with replacing(path) as partial:
            partial.write_bytes(content)

    def disassemble(self) -> str:
        """A line for each instruction, under the name of the tensor that it helps to make."""
        lines, labels = [f"; for {self.config}"], dict(self.binary.labels)
        try:
            for index, instruction in enumerate(decode(self.binary.code, self.config)):
                if index in labels:
                    lines.append(f"; {labels[index]!r}")
                lines.append(f"{index:6}  {disassemble(instruction)}")
        except DeviceFault as fault:
            raise InputError(f"the program is damaged: {fault}") from None
        return "\n".join(lines)


def compile_graph(graph: Graph, config: Config, *, keep_layers: bool = False) -> Program:
    if len(graph.inputs) != 1 or len(graph.outputs) != 1:
        raise InputError(
            f"the model has {len(graph.inputs)} inputs and {len(graph.outputs)} outputs; "
            "tpugen runs models with one of each"
        )
    return Program(config, graph, keep_layers, build(graph, config, keep_layers=keep_layers))


def compile(model: PathLike, config: Config | None = None, *, keep_layers: bool = False) -> Program:
    """Compile an int8 TFLite file, by default for the `default` preset.

    With `keep_layers` the program also copies each operator's output to the host, which is slower.
    """
    content = read_bytes(model)
    if program_file.is_program(content):
        graph = program_file.unpack(content, str(model)).graph
    elif is_tflite(content):
        graph = read_tflite(content, str(model))
    else:
        raise InputError(
            f"{model} is neither a TFLite model nor a tpugen program; give an int8 .tflite file"
        )
    return compile_graph(graph, config or Config(), keep_layers=keep_layers)


def load(path: PathLike) -> Program:
    """Read a saved program. One for another version of the instruction set is compiled again."""
    stored = program_file.unpack(read_bytes(path), str(path))
    if stored.binary is None:
        return compile_graph(stored.graph, stored.config, keep_layers=stored.keep_layers)
    return Program(stored.config, stored.graph, stored.keep_layers, stored.binary)
