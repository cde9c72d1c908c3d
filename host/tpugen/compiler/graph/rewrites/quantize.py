"""Turns float operators into operators on bytes, by a QDQ model's scales or by calibrated ones.

Functions of one value are left in float, between their DEQUANTIZE and their QUANTIZE, for
`tabulate` to make tables of.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import Array, Graph, Node, Quantization, Refusal, Tensor
from tpugen.compiler.graph.quantization import along_axis, from_real, has_one_scale, scale_and_zero
from tpugen.compiler.graph.rewrites.calibration import covering
from tpugen.spec.errors import InputError

# Their results hold values of their operands, and so can have the same scale.
PRESERVING = (ops.Movement, ops.MaxPool)
_RESCALING = (ops.AveragePool, ops.Mean, ops.Sum)
_FINAL = (ops.Softmax, ops.Search)
_LARGEST_BIAS = 1 << 30


def quantize(graph: Graph, calibrated: Mapping[str, Quantization]) -> tuple[Graph, dict[str, str]]:
    """Returns the quantised graph, and the names of the float tensors' twins.

    A twin is the tensor of integers that stands for a float tensor. Not every tensor has one.
    """
    quantizer = _Quantizer(graph, calibrated)
    for node in graph.nodes:
        with node.blamed(), np.errstate(all="ignore"):
            quantizer.add(node)
    twins = {name: twin.name for name, twin in quantizer.twins.items()}
    return quantizer.builder.rewritten(graph), twins


def is_real(graph: Graph) -> bool:
    """Returns whether the graph computes on plain numbers, and not on quantised ones."""
    return not any(
        graph.result(node).quantization
        or isinstance(node.op, ops.Dequantize)
        or (isinstance(node.op, ops.Product) and not graph.result(node).is_real)
        for node in graph.nodes
    )


def lacks_range(node: Node) -> InputError:
    return node.refusal(
        "it multiplies float32 values, with no range to quantise them by. Give some typical "
        "inputs, along axis 0, with --calibration X.npy (in Python, calibration=x); their results "
        "must be finite. With --preset train, floats are multiplied in bf16 and need none"
    )


def _form(tensor: Tensor) -> tuple[str, Quantization | None]:
    return tensor.dtype, tensor.quantization


class _Quantizer:
    def __init__(self, graph: Graph, calibrated: Mapping[str, Quantization]) -> None:
        self.graph, self.builder = graph, Builder(graph.tensors.values())
        self._calibrates = bool(calibrated)
        self.twins: dict[str, Tensor] = {}  # those that are made
        self._plans: dict[str, Tensor] = {}  # the twins that float tensors are to get
        self._needed: set[str] = set()  # float tensors that a product awaits as bytes
        self._made: set[str] = set()
        readers = graph.readers()
        made = [(graph.result(node), node) for node in reversed(graph.nodes)]
        for tensor, maker in (*made, *((graph.tensors[name], None) for name in graph.inputs)):
            if tensor.is_float:
                self._plan(tensor, maker, readers[tensor.name], calibrated.get(tensor.name))

    def _plan(
        self,
        tensor: Tensor,
        maker: Node | None,
        readers: list[Node | None],
        way: Quantization | None,
    ) -> None:
        nodes = [node for node in readers if node]
        results = [self.graph.result(node) for node in nodes]
        if any(
            isinstance(node.op, ops.Product) or (self._suits(node) and result.name in self._needed)
            for node, result in zip(nodes, results, strict=True)
        ):
            self._needed.add(tensor.name)
        # ONNX's QDQ form, whose ties go to even, asks for bytes. In TFLite, floats mean floats.
        multiplied = maker and isinstance(maker.op, ops.Product)
        quantized = bool(readers) and all(
            n and isinstance(n.op, ops.Quantize) and (n.op.ties_to_even or multiplied)
            for n in readers
        )
        moved = len(readers) == len(nodes) == 1 and isinstance(nodes[0].op, PRESERVING)
        final = all(isinstance(node.op, _FINAL) for node in nodes)
        if quantized and len(set(map(_form, results))) == 1:
            if has_one_scale(results[0]):
                self._plans[tensor.name] = results[0]
                self._needed.add(tensor.name)
        elif moved and results[0].name in self._plans:
            self._plans[tensor.name] = self._twin_like(tensor, self._plans[results[0].name])
        elif way and not (multiplied and final):
            twin = self.builder.like(tensor, "int8", dtype="int8", quantization=way)
            self._plans[tensor.name] = twin

    def _twin_like(self, tensor: Tensor, model: Tensor) -> Tensor:
        plan = self._plans.get(tensor.name)
        if plan and _form(plan) == _form(model):
            return plan
        return self.builder.like(tensor, "int8", dtype=model.dtype, quantization=model.quantization)

    def _suits(self, node: Node) -> bool:
        """Returns whether the device has this operator on bytes, and a table would do no better."""
        constants = [t for t in self.graph.operands(node) if t.data is not None]
        if isinstance(node.op, ops.Mul):
            return bool(constants) and 1 < constants[0].size == max(constants[0].shape)
        if isinstance(node.op, ops.Add | ops.Sub):
            return all(tensor.size > 1 for tensor in constants)
        return isinstance(node.op, (*PRESERVING, *_RESCALING))

    def add(self, node: Node) -> None:
        operands, result = self.graph.operands(node), self.graph.result(node)
        if result.name in self._made:
            return
        if isinstance(node.op, ops.Dequantize) and has_one_scale(operands[0]):
            self.twins[result.name] = operands[0]
        elif result.is_float and isinstance(node.op, ops.Product):
            return self._product(node, node.op, *operands)
        elif result.is_float and self._suits(node) and self._other(node, operands, result):
            return
        self.builder.nodes.append(node)

    def _other(self, node: Node, operands: list[Tensor], result: Tensor) -> bool:
        known = [self.twins[t.name] for t in operands if t.name in self.twins]
        plan = self._plans.get(result.name)
        if not (any(map(has_one_scale, known)) or result.name in self._needed):
            return False
        if not all(t.is_float and (t.data is not None or self._can_have(t)) for t in operands):
            return False
        if isinstance(node.op, PRESERVING):
            first = next(self._bytes(t) for t in operands if t.data is None)
            fills = isinstance(node.op, ops.Pad) and node.op.value
            widens = fills or isinstance(node.op, ops.Concatenation)
            # With no scale given for the result, only values on the first one's steps fit it.
            ways = {self.twins.get(t.name, t).quantization for t in operands}
            alike = ways == {first.quantization} and all(t.dtype == first.dtype for t in known)
            if widens and not plan and (fills or not alike):
                return False
            plan = plan if widens and plan else self._twin_like(result, first)
            self._emit(node, [self._bytes(tensor, plan) for tensor in operands], plan)
        elif plan:
            multiplies = isinstance(node.op, ops.Mul)
            source, *others = sorted(operands, key=lambda t: multiplies and t.data is not None)
            if multiplies:
                terms = [self._weights(others[0], int(np.argmax(others[0].shape)), 0)]
            else:
                terms = [self._bytes(tensor) for tensor in others]
            self._emit(node, [self._bytes(source), *terms], plan)
        return plan is not None

    def _product(
        self, node: Node, op: ops.Product, source: Tensor, weights: Tensor, *bias: Tensor
    ) -> None:
        # Only calibration may round weights that the model has in float.
        unrounded = weights.is_float and weights.data is not None and not weights.quantization
        lacking = any(t.data is None and not self._can_have(t) for t in (source, weights))
        if lacking or (unrounded and not self._calibrates):
            if not all(tensor.is_float for tensor in (source, weights, *bias)):
                raise lacks_range(node)
            return self.builder.nodes.append(node)  # for a core with bf16
        source, result = self._bytes(source), self.graph.result(node)
        step = scale_and_zero(node, source)[0]
        if any(tensor.data is None or not tensor.is_float for tensor in bias):
            raise node.refusal("its bias must be a float constant")
        offsets = [np.ravel(np.asarray(tensor.data, float)) for tensor in bias]
        if weights.is_float and weights.data is not None:
            least = sum(np.abs(values) / step / _LARGEST_BIAS for values in offsets)
            weights = self._weights(weights, op.filter_axis, least)
        weights = self._bytes(weights)
        steps = step * np.ravel(along_axis(weights, 1)[0]).astype(float)
        operands = [source, weights]
        for tensor, values in zip(bias, offsets, strict=True):
            whole = np.clip(np.rint(values / steps), -(1 << 31), (1 << 31) - 1).astype(np.int32)
            operands.append(self.builder.constant(tensor.name, whole))
        # With no scale for its result, the host takes the sums themselves.
        sums = Quantization(tuple(steps.tolist()), (0,), op.channel_axis)
        raw = self.builder.like(result, "int32", dtype="int32", quantization=sums)
        self._emit(node, operands, self._plans.get(result.name, raw))

    def _emit(self, node: Node, operands: list[Tensor], twin: Tensor) -> None:
        """Emits the operator on bytes, and a DEQUANTIZE for whatever still reads its floats."""
        op, after, result = node.op, ops.Dequantize(), self.graph.result(node)
        if isinstance(op, ops.Numeric) and not twin.is_bytes:  # sums are handed over unclipped
            after = ops.Dequantize(activation=op.activation)
            op = dataclasses.replace(op, activation=ops.UNBOUNDED)
        self.builder.emit(op, operands, twin)
        self.builder.emit(after, [twin], result)
        self.twins[result.name] = twin
        self._made.add(twin.name)

    def _can_have(self, tensor: Tensor) -> bool:
        twin = self.twins.get(tensor.name, tensor)
        return has_one_scale(twin) or tensor.name in self._plans

    def _bytes(self, tensor: Tensor, model: Tensor | None = None) -> Tensor:
        """Returns a tensor's twin of bytes, which is made now if need be.

        If `model` is given, the twin has its scale.
        """
        twin = self.twins.get(tensor.name, tensor)
        if twin.is_bytes and (model is None or _form(model) == _form(twin)):
            return twin
        if model:
            twin = self._twin_like(tensor, model)
        elif tensor.data is None:
            twin = self._plans[tensor.name]
        else:
            way = tensor.quantization
            if not way or len(way.scales) > 1:
                way = covering(tensor.data.min(), tensor.data.max())
            twin = self.builder.like(tensor, "int8", dtype="int8", quantization=way)
        twin = self.builder.emit(ops.Quantize(ties_to_even=True), [tensor], twin)
        self._made.add(twin.name)
        self.twins.setdefault(tensor.name, twin)
        return twin

    def _weights(self, tensor: Tensor, axis: int, least_scales: Array | float) -> Tensor:
        """Quantises weights as the model had them, or else symmetrically by channel.

        In the second case, each channel has a scale of its own.
        """
        data, way = np.asarray(tensor.data), tensor.quantization
        if not np.isfinite(data).all():
            raise Refusal(f"{tensor.name!r} holds NaN or infinity")
        if not way or (len(way.scales) > 1 and (way.axis - axis) % data.ndim):
            peaks = np.abs(np.moveaxis(data, axis, 0)).reshape(data.shape[axis], -1).max(axis=1)
            scales = np.float32(np.maximum(np.maximum(peaks / 127, least_scales), 1e-30))
            way = Quantization(tuple(np.ravel(scales).tolist()), (0,), axis)
        whole = from_real(dataclasses.replace(tensor, dtype="int8", quantization=way), data)
        return self.builder.constant(tensor.name, whole, way)
