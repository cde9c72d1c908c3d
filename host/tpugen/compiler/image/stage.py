"""Describes a program as stages: the stretches of it that the device and the host run in turn."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tpugen.compiler.graph.ir import Graph, Tensor, check_size, check_structure
from tpugen.compiler.graph.meanings import rehearse
from tpugen.compiler.image.binary import MAX_WINDOW_BYTES, Binary
from tpugen.compiler.image.entries import entries_of, table_bytes
from tpugen.spec.config import Config


@dataclass(frozen=True)
class DeviceStage:
    """A device stage is one run of the core. `binary` has a place for each input and output."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    binary: Binary

    @classmethod
    def of(cls, part: Graph, binary: Binary) -> "DeviceStage":
        return cls(_named(part, part.inputs), _named(part, part.outputs), binary)


@dataclass(frozen=True)
class HostStage:
    graph: Graph

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return _named(self.graph, self.graph.inputs)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return _named(self.graph, self.graph.outputs)


Stage = DeviceStage | HostStage


def _named(graph: Graph, names: Iterable[str]) -> tuple[Tensor, ...]:
    return tuple(graph.tensors[name] for name in names)


@dataclass(frozen=True, eq=False)
class Contents:
    """Holds everything that a program file stores."""

    config: Config
    graph: Graph = field(repr=False)
    keep_layers: bool
    stages: tuple[Stage, ...] = field(repr=False)
    quantization_error: Mapping[str, float] = field(repr=False)


def check_stages(contents: Contents) -> None:
    """Checks that each stage of a stored program finds its inputs, and fits its memories."""
    graph = contents.graph
    _check_state(graph)
    outputs = _named(graph, graph.outputs)
    known = _forms(_named(graph, graph.inputs)) | _forms(t for t in outputs if t.data is not None)
    for stage in contents.stages:
        if not known >= _forms(stage.inputs):
            raise ValueError("its stages do not fit together")
        known |= _forms(stage.outputs)
        if isinstance(stage, HostStage):
            check_structure(stage.graph)
            rehearse(stage.graph)
            continue
        if not len(stage.binary.constants) <= stage.binary.code_offset <= MAX_WINDOW_BYTES:
            raise ValueError("its window has no room for its constants")
        for tensor in (*stage.inputs, *stage.outputs):
            _check_place(tensor, stage.binary, contents.config)
    if contents.stages and (graph.macs < 0 or not known >= _forms(outputs)):
        raise ValueError("its stages do not fit its graph")


def _forms(tensors: Iterable[Tensor]) -> set[tuple]:
    return {(tensor.name, tensor.shape, tensor.dtype) for tensor in tensors}


def _check_state(graph: Graph) -> None:
    for name in {*graph.state, *graph.first_state}:
        old, new = graph.tensors[name], graph.tensors[graph.state[name]]
        forms = {(x.shape, str(x.dtype)) for x in (old, new, graph.first_state[name])}
        is_made = new.name in graph.outputs and new.data is None
        if len(forms) > 1 or name not in graph.inputs or not is_made:
            raise ValueError(f"{new.name!r} cannot take the place of {name!r}")


def _check_place(tensor: Tensor, binary: Binary, config: Config) -> None:
    check_size(tensor.name, tensor.shape)
    if tensor.name in binary.tables:
        end = binary.tables[tensor.name] + table_bytes(*entries_of(tensor), config)
        fits = end <= len(binary.weights)
    else:
        fits = binary.offsets[tensor.name] + tensor.nbytes <= binary.code_offset
    if not fits:
        raise ValueError(f"{tensor.name!r} lies outside its memory")
