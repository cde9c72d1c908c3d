"""Builds products of bytes whose scales, zero points or bias are known only at run time.

The MXU has those numbers built into its program. So it makes only the plain sums, P(a, b), and
other operators do the rest. If the true zero points exceed the built-in ones by x and y, the true
sums are P(a, b) − x P(1, b) − y (P(a, 1) − x P(1, 1)), where padding is 0 among the ones.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.builder import Builder
from tpugen.compiler.graph.ir import Node, Quantization, Tensor
from tpugen.compiler.graph.quantization import flipped, scale_and_zero, scales_and_zeros


@dataclass(frozen=True)
class Given:
    """Holds the computed tensors that stand in for a tensor's own scales and zero points."""

    scale: Tensor | None = None
    zero: Tensor | None = None


def emit_product(
    builder: Builder,
    op: ops.Product,
    operands: Sequence[Tensor],
    result: Tensor,
    given: Sequence[Given] = (Given(),) * 3,
) -> Tensor:
    """Emits a product, with further steps if its scales, zero points or bias are computed.

    `given` has an entry each for the input, the weights and the result.
    """
    constant_bias = all(bias.data is not None for bias in operands[2:])
    if result.is_real or (constant_bias and set(given) == {Given()}):
        return builder.emit(op, operands, result)
    product = _Product(builder, op, operands, result)
    product.require_counts(given)
    sums = product.sums(given[0].zero, given[1].zero)
    if result.dtype != "int32":
        return product.scaled(sums, given)
    if result.quantization:
        return builder.emit(ops.Reshape(), [sums], result)
    return builder.finish(sums, result)


class _Product:
    def __init__(
        self, builder: Builder, op: ops.Product, operands: Sequence[Tensor], result: Tensor
    ) -> None:
        self._builder, self._op, self._result = builder, op, result
        self._source, self._weights, *self._bias = operands
        self._node = Node(op, (), (result.name,))  # for refusals to name
        self._channels = result.shape[op.channel_axis]

    def require_counts(self, given: Sequence[Given]) -> None:
        node, channels = self._node, self._channels
        for tensor, own in zip((self._source, self._weights, self._result), given, strict=True):
            way = tensor.quantization or Quantization((1,), (0,))
            counts = {len(way.scales), len(way.zero_points)}
            counts |= {part.size for part in (own.scale, own.zero) if part}
            if tensor is self._weights and not counts <= {1, channels}:
                raise node.refusal(f"its weights have {max(counts)} scales for {channels} channels")
            if tensor is not self._weights and counts != {1}:
                raise node.refusal(f"{tensor.name!r} must have one scale and one zero point")
        if [(t.dtype, t.size) for t in self._bias] not in ([], [("int32", channels)]):
            raise node.refusal(f"its bias must be {channels} int32 values")

    def sums(self, source_zero: Tensor | None, weights_zero: Tensor | None) -> Tensor:
        x = source_zero and self._excess(source_zero, self._source)
        known = [bias for bias in self._bias if bias.data is not None]
        sums = self._centred(self._weights, self._channels, x, *known)
        if weights_zero:
            y = self._excess(weights_zero, self._weights)
            sums = self._apply(ops.Sub(), sums, self._apply(ops.Mul(), y, self._totals(x)))
        for bias in (bias for bias in self._bias if bias.data is None):
            sums = self._apply(ops.Add(), sums, self._by_channel(bias))
        return sums

    def scaled(self, sums: Tensor, given: Sequence[Given]) -> Tensor:
        node, result, parts = self._node, self._result, []
        for tensor, own in zip((self._source, self._weights, result), given, strict=True):
            scales = own.scale or self._constant("scale", scales_and_zeros(node, tensor)[0])
            parts.append(self._by_channel(scales))
        zero = flipped(np.array(scale_and_zero(node, result)[1], np.int8), result.dtype)
        parts.append(self._by_channel(given[2].zero or self._constant("zero point", zero)))
        op = ops.ScaleSums(self._weights.dtype == "uint8", activation=self._op.activation)
        return self._builder.emit(op, [sums, *parts], result)

    def _centred(self, weights: Tensor, channels: int, x: Tensor | None, *bias: Tensor) -> Tensor:
        """Emits P(a, b) − x P(1, b), the sums corrected for the input's zero point.

        P(1, b) does not vary along an axis of samples or rows, so it is made for only one.
        """
        shape = list(self._result.shape)
        shape[self._op.channel_axis] = channels
        sums = self._plain([self._source, weights, *bias], shape)
        if x is None:
            return sums
        if isinstance(self._op, ops.MatMul):
            ones, shape = [1, self._source.shape[-1]], [*weights.shape[:-2], 1, channels]
        else:
            ones, shape = [1, *self._source.shape[1:]], [1, *shape[1:]]
        totals = self._plain([self._ones(ones), weights], shape)
        return self._apply(ops.Sub(), sums, self._apply(ops.Mul(), x, totals))

    def _totals(self, x: Tensor | None) -> Tensor:
        """Emits the total of the inputs that each result sums.

        One filter of ones serves all the channels, unless there are groups.
        """
        op, shape = self._op, list(self._weights.shape)
        is_matrix = isinstance(op, ops.MatMul)
        if is_matrix or shape[op.channel_axis] == self._source.shape[op.channel_axis]:
            shape[op.filter_axis] = 1
        return self._centred(self._ones(shape), shape[op.filter_axis], x)

    def _plain(self, operands: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
        op = dataclasses.replace(self._op, activation=ops.UNBOUNDED)
        sums = Tensor(self._builder.fresh(f"{self._result.name} (sums)"), tuple(shape), "int32")
        return self._builder.emit(op, operands, sums)

    def _excess(self, zero: Tensor, tensor: Tensor) -> Tensor:
        """Returns the amount by which a computed zero point exceeds the tensor's own."""
        excess = self._apply(ops.Cast(), self._by_channel(zero))
        if own := tensor.quantization and tensor.quantization.zero_points[0]:
            return self._apply(ops.Sub(), excess, self._constant("zero point", np.int32(own)))
        return excess

    def _by_channel(self, tensor: Tensor) -> Tensor:
        """Returns the tensor with no scale, and shaped to broadcast against the result."""
        after = ~self._op.channel_axis % len(self._result.shape)
        shape = (tensor.size, *[1] * after) if tensor.size > 1 else ()
        if (tensor.shape, tensor.quantization) == (shape, None):
            return tensor
        return self._builder.apply(ops.Reshape(), tensor, shape=shape, quantization=None)

    def _apply(self, op: ops.Pointwise, *operands: Tensor) -> Tensor:
        return self._builder.apply(
            op, *operands, like=self._result, dtype="int32", quantization=None
        )

    def _ones(self, shape: Sequence[int]) -> Tensor:
        return self._constant("ones", np.ones(shape, np.int8))

    def _constant(self, role: str, values: np.ndarray | np.generic) -> Tensor:
        return self._builder.constant(f"{self._result.name} ({role})", np.asarray(values))
