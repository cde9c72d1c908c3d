"""Defines the graph that front ends produce and program files store.

The `operators` package defines what its nodes do.
"""

import contextlib
import dataclasses
import functools
import math
import mmap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, dataclass_transform

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tpugen.compiler.graph import text
from tpugen.spec.errors import InputError

MAX_TENSOR_BYTES = 1 << 28
MAX_SKETCHED_ELEMENTS = 1 << 36  # of a tensor in an estimate, which holds none

Array = NDArray[Any]
Shapes = Mapping[str, Sequence[int]]  # of inputs that a model leaves open
OPERATORS: dict[str, type["Operator"]] = {}  # by name; each adds itself


class Refusal(InputError):
    """Says why an operator cannot be compiled, when the code that finds out has no node.

    `Node.blamed` catches it, and adds the node's name.
    """


@dataclass(frozen=True)
class Quantization:
    """Gives integers q their real values, as real = scale × (q − zero_point).

    There is a scale for the whole tensor, or one for each index of `axis`. On a float constant, it
    records how the model had quantised that constant.
    """

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    quantization: Quantization | None = None
    data: Array | None = None  # if it is a constant

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    @property
    def is_real(self) -> bool:
        """Returns whether the tensor holds floats, of any width."""
        return "float" in self.dtype

    @property
    def is_bytes(self) -> bool:
        return self.dtype in ("int8", "uint8")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
@dataclass(frozen=True)
class Operator:
    """An operator says what a node does. Each subclass is a frozen dataclass of its attributes.

    Messages and files refer to an operator by its `name`.
    """

    name: ClassVar[str]

    def __init_subclass__(cls, name: str = "", kw_only: bool = False) -> None:
        dataclass(frozen=True, kw_only=kw_only)(cls)
        if name:
            cls.name, OPERATORS[name] = name, cls

    def __str__(self) -> str:
        return self.name

    @property
    def subgraphs(self) -> tuple["Graph", ...]:
        return ()

    def macs(self, operands: Sequence[Tensor], result: Tensor) -> int:
        return 0

    def check_signature(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        if len(results) != 1:
            raise Refusal("it must have one output")


class Foreign(Operator):
    """Stands for an operator of a model file's format, which a front end has yet to translate."""

    kind: str

    def __str__(self) -> str:
        return self.kind


@dataclass(frozen=True)
class Node:
    op: Operator
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def __str__(self) -> str:
        name = next(filter(None, self.outputs), None)  # ONNX leaves one out by an empty name
        return f"{self.op} {name!r}" if name else str(self.op)

    def refusal(self, reason: str) -> InputError:
        return InputError(f"cannot compile {self}: {reason}")

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Turns errors inside the block into refusals that name this node.

        A file may give an operator any operands and attributes, and numpy raises an error for most.
        """
        try:
            yield
        except Refusal as reason:
            raise self.refusal(str(reason)) from None
        except InputError:
            raise
        except MemoryError:
            raise self.refusal("it needs more memory than the host has") from None
        except (ValueError, TypeError, LookupError, ArithmeticError):
            raise self.refusal("its operands do not suit it or its attributes") from None


@dataclass(frozen=True)
class Batching:
    """Describes how a model whose batch axis is open takes several samples at once."""

    shapes: Mapping[str, tuple[int, ...]]  # of its outputs, with -1 where any samples lie
    mixer: str = ""  # what, if anything, makes a sample's results depend on the batch


@dataclass(frozen=True)
class Graph:
    """A graph holds tensors, and `nodes` in an order in which they can run.

    `state` names, for an input, the output that takes its place on the device after each run.
    `first_state` has each such input's value before the first run.
    """

    tensors: Mapping[str, Tensor]
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    batching: Batching | None = None
    state: Mapping[str, str] = field(default_factory=dict)
    first_state: Mapping[str, Array] = field(default_factory=dict)

    def __str__(self) -> str:
        return "\n".join(text.lines(self))

    @property
    def given(self) -> tuple[str, ...]:
        """Returns the inputs that the user gives to each run: those that are not state."""
        return tuple(name for name in self.inputs if name not in self.state)

    def operands(self, node: Node) -> list[Tensor]:
        return [self.tensors[name] for name in node.inputs]

    def results(self, node: Node) -> list[Tensor]:
        return [self.tensors[name] for name in node.outputs]

    def result(self, node: Node) -> Tensor:
        """Returns the node's first result. Only loops and branches have more."""
        return self.tensors[node.outputs[0]]

    @property
    def macs(self) -> int:
        """Returns the number of multiply-accumulates in one inference, padding included."""
        return sum(map(self.macs_of, self.nodes))

    def macs_of(self, node: Node) -> int:
        return node.op.macs(self.operands(node), self.result(node))

    def readers(self) -> dict[str, list[Node | None]]:
        """Returns the nodes that read each tensor. None stands for the user, who reads outputs."""
        readers: dict[str, list[Node | None]] = defaultdict(list)
        for node in (*self.nodes, None):
            for name in node.inputs if node else self.outputs:
                readers[name].append(node)
        return readers

    def pruned(self) -> "Graph":
        """Returns the graph without the nodes and tensors that no output depends on."""
        needed, nodes = {*self.inputs, *self.outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                nodes.append(node)
                needed.update(node.inputs, node.outputs)
        tensors = {name: tensor for name, tensor in self.tensors.items() if name in needed}
        return dataclasses.replace(self, tensors=tensors, nodes=tuple(nodes[::-1]))


def zeros(shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> Array:
    """Returns a read-only array of zeros that takes no memory, however large it is."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, _zero_pages(1 << nbytes.bit_length()))


@functools.cache
def _zero_pages(nbytes: int) -> mmap.mmap:
    return mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE, mmap.PROT_READ)


def check_size(name: str, shape: tuple[int, ...], most: int = MAX_TENSOR_BYTES) -> None:
    if min(shape, default=1) < 1 or math.prod(shape) > most:
        raise InputError(
            f"tensor {name!r} has shape {list(shape)}; a tensor must have "
            f"from 1 to {most:,} elements"
        )


def check_structure(graph: Graph, most: int = MAX_TENSOR_BYTES) -> None:
    """Checks that every tensor has a usable size, and is made once before it is used."""
    _check_flow(graph, most)
    if not graph.inputs or not graph.outputs:
        raise InputError("the model must have an input and an output")


def _check_flow(graph: Graph, most: int) -> None:
    for tensor in graph.tensors.values():
        check_size(tensor.name, tensor.shape, most)
    known = {*graph.inputs, *(t.name for t in graph.tensors.values() if t.data is not None)}
    for node in graph.nodes:
        if not node.outputs or len(set(node.outputs) - known) < len(node.outputs):
            raise node.refusal("it must have an output, which nothing else makes")
        if not node.inputs and not node.op.subgraphs:
            raise node.refusal("it has no input")
        if unknown := set(node.inputs) - known:
            raise node.refusal(f"no earlier operator makes its input {min(unknown)!r}")
        known.update(node.outputs)
    if missing := known - graph.tensors.keys():
        raise InputError(f"the model has no tensor {min(missing)!r}")
    if unmade := set(graph.outputs) - known:
        raise InputError(f"no operator makes the model's output {min(unmade)!r}")
    for node in graph.nodes:
        for subgraph in node.op.subgraphs:
            _check_flow(subgraph, most)
        with node.blamed():
            node.op.check_signature(graph.operands(node), graph.results(node))


def refuse_unsupported(nodes: Iterable[Node]) -> None:
    if first := {str(node.op): node for node in reversed(list(nodes))}:
        raise InputError(
            f"unsupported operators: {', '.join(sorted(map(str, first.values())))}. "
            "Export the model without them; docs/operators.md lists those that tpugen has"
        )
