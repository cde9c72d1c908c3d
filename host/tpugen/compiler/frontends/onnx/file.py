"""Makes an ONNX file plain: fetches its weights, writes out its functions and sizes its inputs."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from tpugen.compiler.frontends.onnx.external import whole_model
from tpugen.compiler.graph.ir import Array, Shapes, Tensor, check_size
from tpugen.spec.config import unknown_name
from tpugen.spec.errors import InputError

OLDEST_OPSET = 7  # before it, broadcasting had other rules
MAX_NODES = 1 << 17  # with functions written out
MAX_NESTING = 64  # of functions


@dataclass(frozen=True)
class Step:
    """A step is a node, together with the opset that gives the node its meaning."""

    node: onnx.NodeProto
    opset: int


@dataclass(frozen=True)
class Model:
    """Holds an ONNX model's inputs, constants, steps and outputs, with the file's own types.

    An input's batch axis has size 0 if it is open.
    """

    inputs: Sequence[Tensor]
    constants: Mapping[str, Array]
    steps: Sequence[Step]
    outputs: Mapping[str, int]  # with the number of each one's type


def domain_of(entry: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if entry.domain == "ai.onnx" else entry.domain


def load_model(content: bytes, path: str, shapes: Shapes) -> Model:
    model = whole_model(content, path)
    if not model.HasField("graph") or not model.opset_import:
        raise DecodeError
    graph, opset = model.graph, _opset(model.opset_import, OLDEST_OPSET)
    steps = list(_Inliner(model, path).steps(graph.node, opset))
    if (oldest := min((step.opset for step in steps), default=opset)) < OLDEST_OPSET:
        raise InputError(
            f"{path} has opset {oldest}; raise it to {OLDEST_OPSET} or more, "
            "with onnx.version_converter"
        )
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    inputs = _inputs({v.name: v for v in graph.input if v.name not in constants}, shapes)
    outputs = {value.name: value.type.tensor_type.elem_type for value in graph.output}
    return Model(inputs, constants, steps, outputs)


def _opset(imports: Iterable[onnx.OperatorSetIdProto], default: int) -> int:
    return {domain_of(entry): entry.version for entry in imports}.get("", default)


class _Inliner:
    """Replaces each call of a model's functions by the function's body.

    The `onnx` package's own inliner drops attributes' defaults, and skips functions of other
    opsets.
    """

    def __init__(self, model: onnx.ModelProto, path: str) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._path, self._numbers = path, itertools.count()

    def steps(self, nodes: Iterable[onnx.NodeProto], opset: int, depth: int = 0) -> Iterator[Step]:
        for node in nodes:
            if (number := next(self._numbers)) >= MAX_NODES:
                raise InputError(f"{self._path} has more than {MAX_NODES:,} operators")
            function = self._functions.get((node.domain, node.op_type, node.overload))
            if function is None:
                yield Step(node, opset)
            elif depth == MAX_NESTING:
                raise InputError(
                    f"in {self._path}, the function {function.name!r} calls itself, "
                    f"or lies more than {MAX_NESTING} calls deep"
                )
            else:
                body = _body(function, node, f"{function.name}#{number}/")
                yield from self.steps(body, _opset(function.opset_import, opset), depth + 1)


def _body(
    function: onnx.FunctionProto, call: onnx.NodeProto, prefix: str
) -> Iterator[onnx.NodeProto]:
    """Yields a function's nodes, with the call's tensors and attributes put into them.

    The names of the function's own tensors get the prefix.
    """
    attributes = {entry.name: entry for entry in (*function.attribute_proto, *call.attribute)}
    results = [pair for pair in zip(function.output, call.output, strict=False) if pair[1]]
    names = {"": "", **dict(results), **dict.fromkeys(function.input, "")}
    names |= zip(function.input, call.input, strict=False)
    for node in function.node:
        inputs, outputs = (
            [names.get(name, prefix + name) for name in own] for own in (node.input, node.output)
        )
        placed = onnx.NodeProto(
            op_type=node.op_type, domain=node.domain, input=inputs, output=outputs
        )
        placed.overload = node.overload
        for entry in node.attribute:
            if value := attributes.get(entry.ref_attr_name) if entry.ref_attr_name else entry:
                placed.attribute.append(value)
                placed.attribute[-1].name = entry.name
        yield placed
    for own, result in results:
        if names[own] != result:  # it hands back an input, or one tensor twice
            yield helper.make_node("Identity", [names[own]], [result])


def _inputs(values: Mapping[str, onnx.ValueInfoProto], shapes: Shapes) -> list[Tensor]:
    """Returns the model's inputs, with the sizes in `shapes` filled in.

    A dimension with a name has the same size in every input.
    """
    named: dict[str, int] = {}
    for name, shape in shapes.items():
        if name not in values:
            raise unknown_name("input", name, values)
        _check_fit(values[name], shape)
        dimensions = zip(values[name].type.tensor_type.shape.dim, shape, strict=False)
        named |= {dimension.dim_param: size for dimension, size in dimensions}
    named.pop("", None)
    return [_input(value, shapes.get(name), named) for name, value in values.items()]


def _check_fit(value: onnx.ValueInfoProto, shape: Sequence[int]) -> None:
    check_size(value.name, tuple(shape))
    kind = value.type.tensor_type
    own = [d.dim_value if d.dim_value > 0 else "any" for d in kind.shape.dim]
    fits = len(own) == len(shape) and all(n in ("any", m) for n, m in zip(own, shape, strict=True))
    if kind.HasField("shape") and not fits:
        wanted, found = ("x".join(map(str, sizes)) for sizes in (own, shape))
        raise InputError(f"the input {value.name!r} must have shape {wanted}, not {found}")


def _input(
    value: onnx.ValueInfoProto, given: Sequence[int] | None, named: Mapping[str, int]
) -> Tensor:
    kind = value.type.tensor_type
    if kind.elem_type == onnx.TensorProto.STRING:
        raise InputError(f"the input {value.name!r} is text, and a model must take numbers")
    if not value.type.HasField("tensor_type"):
        raise InputError(f"the input {value.name!r} is not a tensor, and a model must take tensors")
    tensor = Tensor(value.name, (), helper.tensor_dtype_to_np_dtype(kind.elem_type).name)
    if given is not None:
        return dataclasses.replace(tensor, shape=tuple(given))
    shape = tuple(max(d.dim_value, 0) or named.get(d.dim_param, 0) for d in kind.shape.dim)
    if any(d.HasField("dim_value") and not d.dim_value for d in kind.shape.dim):
        check_size(value.name, shape)  # it is empty, and not open
    if not kind.HasField("shape") or not all(shape[1:]):
        raise InputError(
            f"the input {value.name!r} has no fixed size beyond its batch axis; give it one, "
            f"as in --shape {value.name}=1x16 (in Python, shapes={{name: (1, 16)}})"
        )
    return dataclasses.replace(tensor, shape=shape)
