"""Writes a program file: the flat image, and then the graph."""

import json
import numbers
import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from tpugen.compiler.graph import codec
from tpugen.compiler.graph.ir import Node, Tensor
from tpugen.compiler.image import layout
from tpugen.compiler.image.entries import entries_of, spread, table_bytes
from tpugen.compiler.image.layout import Role, Space
from tpugen.compiler.image.stage import Contents, HostStage, Stage
from tpugen.spec import isa, registers
from tpugen.spec.config import PARAMETERS
from tpugen.spec.errors import InputError
from tpugen.spec.files import MAX_FILE_BYTES

Span = tuple[int, int]
_EMPTY: Span = (0, 0)


def pack(contents: Contents) -> bytes:
    file = _File()
    image = _Image(file, contents)
    header = np.zeros((), layout.HEADER)
    header["magic"], header["format"] = layout.MAGIC, layout.FORMAT_VERSION
    header["isa_version"], header["weight_pitch"] = isa.VERSION, image.pitch
    header["settings"] = file.table(layout.SETTING, map(image.setting, PARAMETERS))
    header["tensors"] = file.table(layout.TENSOR, map(image.tensor, image.tensors.values()))
    header["stages"] = file.table(layout.STAGE, map(image.stage, contents.stages))
    header["image_bytes"] = image_bytes = len(file.content)
    header["graph"] = file.append(_graph_section(file, contents))
    content, start = file.content, slice(header.nbytes)
    content[start] = header.tobytes()
    header["crc"] = zlib.crc32(content[layout.CHECKED_FROM : image_bytes])
    content[start] = header.tobytes()
    content[len(layout.MAGIC) : layout.SEALED_FROM] = layout.seal_of(content)
    return bytes(content)


def _graph_section(file: "_File", contents: Contents) -> bytes:
    section = {
        "graph": codec.encode(contents.graph, file.shared),
        "host_stages": [
            codec.encode(stage.graph.pruned(), file.shared)
            for stage in contents.stages
            if isinstance(stage, HostStage)
        ],
        "keep_layers": contents.keep_layers,
        "quantization_error": contents.quantization_error,
    }
    return json.dumps(section, separators=(",", ":")).encode()


class _File:
    """Holds a file's bytes, which grow at the end. Each method returns the span of its data."""

    def __init__(self) -> None:
        self.content = bytearray(layout.HEADER.itemsize)
        self._spans: dict[bytes, Span] = {}

    def append(self, data: bytes, alignment: int = layout.ALIGNMENT) -> Span:
        if not data:
            return _EMPTY
        self.content += bytes(-len(self.content) % alignment) + data
        if len(self.content) > MAX_FILE_BYTES:
            raise InputError(f"the program is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        return len(self.content) - len(data), len(data)

    def shared(self, data: bytes) -> Span:
        """Appends the data unless equal bytes were shared before, and returns their span."""
        if data not in self._spans:
            self._spans[data] = self.append(data)
        return self._spans[data]

    def table(self, item: np.dtype, rows: Iterable[object]) -> Span:
        with np.errstate(over="ignore"):
            items = np.array(list(rows), item)
        return self.shared(items.tobytes())[0], len(items)

    def text(self, text: str) -> Span:
        offset, count = self.shared(text.encode(errors="surrogatepass") + b"\0")
        return offset, count - 1


class _Image:
    """Makes the rows of the file's tables.

    Each method returns one row, and puts what that row refers to in the file.
    """

    def __init__(self, file: _File, contents: Contents) -> None:
        self._file, self._graph, self._config = file, contents.graph, contents.config
        self.pitch = contents.config.weight_pitch
        self.tensors: dict[str, Tensor] = {}
        for tensor in _listed_tensors(contents):
            self.tensors.setdefault(tensor.name, tensor)
        self._numbers = {name: number for number, name in enumerate(self.tensors)}
        self._partners = {**self._graph.state, **{b: a for a, b in self._graph.state.items()}}

    def setting(self, name: str) -> tuple:
        register = registers.CONFIG[name].offset if name in self._config.shaping else 0
        return self._file.text(name), getattr(self._config, name), register

    def tensor(self, tensor: Tensor) -> tuple:
        file, graph, name = self._file, self._graph, tensor.name
        way = None if tensor.is_real else tensor.quantization
        data = graph.first_state.get(name, tensor.data)
        roles = {
            Role.INPUT: name in graph.inputs,
            Role.OUTPUT: name in graph.outputs,
            Role.STATE: name in self._partners,
            Role.CONSTANT: tensor.data is not None,
        }
        return (
            file.text(name),
            layout.TYPES.index(tensor.dtype) if tensor.dtype in layout.TYPES else 0,
            sum(role for role, has_it in roles.items() if has_it),
            self._numbers[self._partners.get(name, name)],
            tensor.nbytes,
            file.table(layout.WORD, tensor.shape),
            file.table(layout.FLOAT, way.scales if way else ()),
            file.table(layout.INTEGER, np.array(way.zero_points if way else ()).astype(np.int32)),
            way.axis % len(tensor.shape) if way and tensor.shape else 0,
            _EMPTY if data is None else file.shared(data.tobytes()),
        )

    def stage(self, stage: Stage) -> tuple:
        file = self._file
        places = [
            file.table(layout.PLACE, (self._place(tensor, stage) for tensor in tensors))
            for tensors in (stage.inputs, stage.outputs)
        ]
        if isinstance(stage, HostStage):
            operators = file.table(layout.OPERATOR, map(self._operator, stage.graph.nodes))
            return *places, operators, *[_EMPTY] * 4, 0, 0
        binary = stage.binary
        # Weights are never shared, as a program may write to them where they lie.
        weights = spread(binary.weights, self._config.cols, self.pitch)
        return (
            *places,
            _EMPTY,
            file.table(layout.LABEL, ((file.text(name), first) for first, name in binary.labels)),
            file.append(binary.code, registers.PROGRAM_ALIGNMENT),
            file.append(binary.constants, registers.PROGRAM_ALIGNMENT),
            file.append(weights, registers.PAGE_BYTES),
            binary.code_offset,
            binary.instructions,
        )

    def _place(self, tensor: Tensor, stage: Stage) -> tuple:
        name, number = tensor.name, self._numbers[tensor.name]
        if isinstance(stage, HostStage):
            return number, Space.HOST, 0, tensor.nbytes
        if name in stage.binary.offsets:
            return number, Space.WINDOW, stage.binary.offsets[name], tensor.nbytes
        extent = (stage.binary.tables[name], table_bytes(*entries_of(tensor), self._config))
        return number, Space.WEIGHTS, *(n // self._config.cols * self.pitch for n in extent)

    def _operator(self, node: Node) -> tuple:
        file = self._file
        attributes = vars(node.op).items()
        scalars = (
            (file.text(n), value) for n, value in attributes if isinstance(value, numbers.Real)
        )
        return (
            file.text(node.op.name),
            file.table(layout.WORD, (self._numbers[name] for name in node.inputs)),
            file.table(layout.WORD, (self._numbers[name] for name in node.outputs)),
            file.table(layout.ATTRIBUTE, scalars),
        )


def _listed_tensors(contents: Contents) -> Iterator[Tensor]:
    graph = contents.graph
    yield from (graph.tensors[name] for name in (*graph.inputs, *graph.outputs))
    for stage in contents.stages:
        yield from (*stage.inputs, *stage.outputs)
        if isinstance(stage, HostStage):
            for node in stage.graph.nodes:
                yield from (stage.graph.tensors[name] for name in (*node.inputs, *node.outputs))
