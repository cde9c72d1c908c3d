"""Handles models whose batch axis is open, which means that it has no fixed size.

Such a model is compiled for one sample, which must then give what it would give in a batch. To
check that, the model is read for two samples as well, and each element is marked with the samples
that it depends on.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Array, Batching, Graph, Node, Tensor, check_size
from tpugen.spec.errors import InputError

_SAMPLES = np.array([1, 2], np.uint8)  # a mark has a bit for each sample
_BOTH = 3
_LONG = 1 << 30  # a slice that takes this many elements takes any batch whole


def with_batching(read: Callable[[int], Graph]) -> Graph:
    """Returns the graph for one sample, with a record of how it behaves in a batch.

    `read` gives the graph for a given size of the open batch axis.
    """
    one, two = (_attempt(read, batch) for batch in (1, 2))
    if isinstance(one, InputError):
        if all(isinstance(n, InputError) and n.args == one.args for n in (two, _attempt(read, 8))):
            raise one  # the batch is not the cause
        raise InputError(f"{one}. That is for a batch of 1; for another, give --shape NAME=8x16")
    if one.state:  # its samples are steps
        return one
    if isinstance(two, InputError):
        # Its operators fix the batch at 1 after all, unless they spread the sample over the axis.
        spread = (name for name in one.outputs if one.tensors[name].shape[:1] not in ((), (1,)))
        if (name := next(spread, None)) is None:
            return one
        return dataclasses.replace(one, batching=Batching({}, f"its output {name!r}"))
    return dataclasses.replace(one, batching=_traced(one, two))


def _attempt(read: Callable[[int], Graph], batch: int) -> Graph | InputError:
    try:
        graph = read(batch)
        for tensor in graph.tensors.values():
            check_size(tensor.name, tensor.shape)
        return graph
    except InputError as refusal:
        return refusal


def stacked_graph(graph: Graph, samples: int) -> Graph | None:
    """Returns the graph for several samples stacked along axis 0 of every tensor.

    Returns None unless each sample then gets the very same bits as it would alone. The order of a
    sum of floats may depend on its shape, so the graph must not sum floats.
    """
    varying = {name: t for name, t in graph.tensors.items() if t.data is None}
    if graph.state or any(tensor.shape[:1] != (1,) for tensor in varying.values()):
        return None
    for node in graph.nodes:
        is_real = any(tensor.is_real for tensor in (*graph.operands(node), *graph.results(node)))
        is_exact = not is_real or isinstance(node.op, ops.Pointwise | ops.Movement)
        if not is_exact or spans_batch(node) or node.op.subgraphs:
            return None

    def stacked(count: int) -> Graph:
        grown = {n: dataclasses.replace(t, shape=(count, *t.shape[1:])) for n, t in varying.items()}
        return dataclasses.replace(graph, tensors={**graph.tensors, **grown}, batching=None)

    try:
        shapes = _traced(graph, stacked(2)).shapes
    except InputError:
        return None
    in_order = shapes and all(shape[:1] == (-1,) for shape in shapes.values())
    return stacked(samples) if in_order else None


def require_independent(graph: Graph, samples: Sequence[Mapping[str, Array]]) -> None:
    if graph.batching and graph.batching.mixer:
        name = graph.inputs[0]
        first, *others = graph.tensors[name].shape or (1,)
        shape = "x".join(map(str, (first * len(samples), *others)))
        raise InputError(
            f"the model is compiled for one sample, but {graph.batching.mixer} depends on the "
            f"whole batch. Compile it for this batch, as in --shape {name}={shape} (in Python, "
            "shapes=...), or put the samples on a new axis to run each by itself"
        )


def spans_batch(node: Node) -> bool:
    """Returns whether the node takes a maximum or a minimum over all the samples in a batch.

    Such a node is a stage by itself.
    """
    return isinstance(node.op, ops.Extreme) and node.op.whole_batch


def extreme_of(node: Node, each: Sequence[Array]) -> Array:
    """Returns the result of a node that spans the batch, from each sample's own result."""
    return np.asarray((np.max if isinstance(node.op, ops.ReduceMax) else np.min)(each, axis=0))


def joined(graph: Graph, name: str, results: Sequence[Array]) -> Array:
    """Joins each sample's value of an output, as the model would give it for the batch."""
    assert graph.batching
    if -1 in (shape := graph.batching.shapes[name]):
        return np.concatenate([result.reshape(shape) for result in results], shape.index(-1))
    if len({result.tobytes() for result in results}) > 1:  # an input of fixed size had several
        raise InputError(
            f"the output {name!r} has no batch axis, and differs between samples; "
            "put the samples on a new axis to run each by itself"
        )
    return results[0]


def _traced(one: Graph, two: Graph) -> Batching:
    marks: dict[str, Array] = {}

    def marked(single: Tensor, double: Tensor) -> Array:
        if double.name not in marks:
            marks[double.name] = _first_marks(single, double)
        return np.broadcast_to(marks[double.name], double.shape)

    for alone, node in zip(one.nodes, two.nodes, strict=False):
        if (type(alone.op), len(alone.inputs)) != (type(node.op), len(node.inputs)):
            return Batching({}, str(alone))
        operands = map(marked, one.operands(alone), two.operands(node))
        with node.blamed():
            calls = ops.Call.of(one, alone), ops.Call.of(two, node)
            marks[node.outputs[0]] = _next_marks(*calls, *operands)
        if _are_mixed(one.result(alone), marked(one.result(alone), two.result(node))):
            return Batching({}, str(alone))
    shapes = {}
    for name in one.outputs:
        single, double = one.tensors[name], two.tensors[name]
        shape = _joined_shape(single, marked(single, double))
        if shape is None or len(one.nodes) != len(two.nodes):
            return Batching({}, f"its output {name!r}")
        shapes[name] = shape
    return Batching(shapes)


def _halves(shape: Sequence[int], axis: int) -> Array:
    """Returns the marks of two samples that follow one another along an axis."""
    return _SAMPLES.repeat(shape[axis] // 2).reshape(-1, *[1] * (len(shape) - 1 - axis))


def _first_marks(single: Tensor, double: Tensor) -> Array:
    """Returns the marks of an input or a constant.

    A constant counts as mixing the samples unless it stays the same, or repeats for each sample.
    """
    if single.data is None or double.data is None:
        return np.zeros((), np.uint8) if single.shape == double.shape else _halves(double.shape, 0)
    if single.shape == double.shape and single.data.tobytes() == double.data.tobytes():
        return np.zeros((), np.uint8)
    for axis in range(single.data.ndim):
        if np.array_equal(np.concatenate([single.data] * 2, axis), double.data):
            return _halves(double.shape, axis)
    return np.array(_BOTH, np.uint8)


def _are_mixed(single: Tensor, marks: Array) -> bool:
    """Returns whether a tensor's marks show that it mixes the samples.

    Samples may lie side by side only along an axis that grows with the batch.
    """
    pairs = zip(single.shape, marks.shape, strict=True) if len(single.shape) == marks.ndim else ()
    fixed = (axis for axis, (size, double) in enumerate(pairs) if double != 2 * size)
    return bool((_across(marks, fixed) == _BOTH).any())


def _joined_shape(single: Tensor, marks: Array) -> tuple[int, ...] | None:
    if single.shape == marks.shape and not marks.any():
        return single.shape
    for axis, size in enumerate(marks.shape):
        before, after = marks.shape[:axis], marks.shape[axis + 1 :]
        squeezed = size == 2 and single.shape == before + after
        doubled = size % 2 == 0 and single.shape == (*before, size // 2, *after)
        if (squeezed or doubled) and not (marks & ~_halves(marks.shape, axis)).any():
            return (*before, -1, *after)
    return None


def _across(marks: Array, axes: Iterable[int]) -> Array:
    return np.bitwise_or.reduce(marks, tuple(axes), keepdims=True)


def _next_marks(alone: ops.Call, call: ops.Call, x: Array, *others: Array) -> Array:
    """Returns the marks of an operator's result, from those of its operands.

    An operator that is not known here is taken to mix all that it is given.
    """
    op, shape = call.op, call.result.shape
    if spans_batch(call.node):
        return np.zeros((), np.uint8)
    if isinstance(op, ops.Pointwise) and alone.op != op:
        return np.array(_BOTH, np.uint8)
    if isinstance(op, ops.Pointwise):
        return np.bitwise_or.reduce(np.broadcast_arrays(x, *others))
    rest = np.uint8(np.bitwise_or.reduce([0, *(np.bitwise_or.reduce(y, None) for y in others)]))
    same_axes = isinstance(op, ops.Reshape) or len(alone.operands[0].shape) == x.ndim
    match op if same_axes else None:
        case ops.Movement() | ops.Gather():
            return _moved_marks(alone, call, x, *others).reshape(shape)
        case ops.MatMul():
            return _across(x, [-1]) | _across(np.moveaxis(others[0], op.filter_axis, -1), [-2])
        case ops.FullyConnected():
            rows = _across(x.reshape(-1, others[0].shape[-1]), [-1])
            return rows.reshape(*shape[:-1], 1) | rest
        case ops.Sliding() | ops.ResizeBilinear() if shape[0] == len(x):
            return _across(x, range(1, x.ndim)) | rest
        case ops.Softmax(axis):
            return _across(x, [axis])
        case ops.Search(axis):
            return _across(x, [axis]).reshape(shape)
        case ops.Reduce(axes):
            return _across(x, axes).reshape(shape)
    return np.asarray(np.bitwise_or.reduce(x, None) | rest)


def _moved_marks(alone: ops.Call, call: ops.Call, x: Array, *others: Array) -> Array:
    match call.op:
        case ops.Pad(widths, mode):
            return np.pad(x, widths, mode)
        case ops.Gather(axis):  # its indices may choose any element along the axis
            axis, (chosen,) = axis % x.ndim, others
            table = _across(x, [axis]).take(np.zeros(chosen.shape, int), axis)
            return table | chosen.reshape(chosen.shape + (1,) * (x.ndim - 1 - axis))
        case ops.Slice(slices):
            for axis, (before, bounds) in enumerate(zip(alone.op.slices, slices, strict=True)):
                grows = alone.operands[0].shape[axis] != x.shape[axis]
                # Only along the samples may bounds change. There, fixed ones must take all.
                if grows != (before != bounds) and len(range(_LONG)[bounds]) < _LONG:
                    return np.full(call.result.shape, _BOTH, np.uint8)
    return call.op.compute(call, x, *others)
