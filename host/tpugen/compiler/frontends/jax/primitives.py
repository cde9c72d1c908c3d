"""Says what each of JAX's primitives becomes in the IR."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from tpugen.compiler.frontends.jax import products
from tpugen.compiler.frontends.jax.equation import Equation, Unsupported
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.ir import Tensor

Rule = Callable[[Equation], None]


def _plain(kind: type[ops.Pointwise]) -> Rule:
    return lambda e: e.emit(kind())


def _only(kind: str, rule: Rule) -> Rule:
    """Returns a rule that takes only one kind of type.

    On other types the primitive means something else.
    """

    def checked(e: Equation) -> None:
        if kind not in e.operands[0].dtype:
            raise Unsupported(f"on {e.operands[0].dtype}")
        rule(e)

    return checked


def _integer_power(e: Equation) -> None:
    """Translates `integer_pow`. Integers are squared and multiplied, which wraps as it should."""
    (x,), count = e.operands, e["y"]
    if x.is_real:
        return e.emit(ops.Pow(), x, e.number(count))
    result = e.builder.constant("one", np.ones(x.shape, x.dtype))
    for bit in f"{count:b}":
        result = e.step(ops.Square(), result)
        result = e.step(ops.Mul(), result, x) if bit == "1" else result
    e.emit(ops.Reshape(), result)


def _bitcast(e: Equation) -> None:
    """Translates `bitcast_convert_type`.

    Memory holds a uint8 with its top bit flipped, so its bits go by way of an int8.
    """
    (x,), signed = e.operands, {"uint8": "int8"}
    x = e.builder.apply(ops.Cast(), x, dtype=signed.get(x.dtype, x.dtype)) if x.is_bytes else x
    bits = e.builder.like(e.result, "bits", dtype=signed.get(e.result.dtype, e.result.dtype))
    bits = e.builder.emit(ops.Bitcast(), [x], bits)
    e.emit(ops.Reshape() if bits.dtype == e.result.dtype else ops.Cast(), bits)


def _not(e: Equation, x: Tensor) -> None:
    e.emit(ops.BitwiseXor(), x, e.builder.constant("ones", ~np.zeros((), x.dtype)))


def _shift_right(op: ops.Pointwise, kind: str) -> Rule:
    """Returns the rule for a right shift, which first casts its operands to signed or unsigned.

    A register extends an integer as its own type does, and the shift may want the other way.
    """

    def shift(e: Equation) -> None:
        x, distance = e.operands
        same_width = f"{kind}{8 * np.dtype(x.dtype).itemsize}"
        x, distance = (e.builder.apply(ops.Cast(), t, dtype=same_width) for t in (x, distance))
        e.emit(ops.Cast(), e.builder.apply(op, x, distance))

    return shift


def _clamp(e: Equation) -> None:
    low, x, high = e.operands
    e.emit(ops.Minimum(), e.step(ops.Maximum(), x, low), high)


def _select(e: Equation) -> None:
    which, chosen, *others = e.operands
    for number, case in enumerate(others, 1):
        picked = which
        if len(others) > 1:
            picked = e.step(ops.Equal(), which, e.number(number, "int32"), dtype="bool")
        chosen = e.step(ops.Select(), picked, case, chosen)
    e.emit(ops.Reshape(), chosen)


def _reduce(kind: type[ops.Reduce]) -> Rule:
    return lambda e: e.emit(kind(tuple(map(int, e["axes"]))))


def _reshape(e: Equation) -> None:
    order = e.parameters.get("dimensions") if "new_sizes" in e.parameters else None
    e.emit(ops.Reshape(), e.builder.transposed(e.operands[0], order) if order else e.operands[0])


def _broadcast(e: Equation) -> None:
    sizes = dict(zip(e["broadcast_dimensions"], e.operands[0].shape, strict=True))
    shape = [sizes.get(axis, 1) for axis in range(len(e.result.shape))]
    counts = [wanted // size for wanted, size in zip(e.result.shape, shape, strict=True)]
    e.emit(ops.Repeat(tuple(counts)), e.builder.reshaped(e.operands[0], shape))


def _slice(e: Equation) -> None:
    steps = e["strides"] or itertools.repeat(1)
    bounds = zip(e["start_indices"], e["limit_indices"], steps, strict=False)
    e.emit(ops.Slice(tuple(slice(*map(int, own)) for own in bounds)))


def _reverse(e: Equation) -> None:
    steps = (-1 if axis in e["dimensions"] else 1 for axis in range(len(e.result.shape)))
    e.emit(ops.Slice(tuple(slice(None, None, step) for step in steps)))


def _split(e: Equation) -> None:
    cuts = ops.Slice.cuts(e["axis"], e.parameters.get("sizes", [1] * len(e.results)))
    for cut, result in zip(cuts, e.results, strict=True):
        e.builder.emit(cut, e.operands, result)


def _stack(e: Equation) -> None:
    shape = [1 if axis == e["axis"] else size for axis, size in enumerate(e.result.shape)]
    e.emit(ops.Concatenation(int(e["axis"])), *(e.builder.reshaped(t, shape) for t in e.operands))


def _pad(e: Equation) -> None:
    fill = e.constant(1, "value").item()
    e.emit(ops.Reshape(), products.padded(e, e.operands[0], e["padding_config"], fill))


RULES: dict[str, Rule] = {name: _plain(kind) for name, kind in ops.IN_JAX.items()} | {
    "add_any": _plain(ops.Add),
    "rem": _only("int", _plain(ops.Remainder)),
    "integer_pow": _integer_power,
    "bitcast_convert_type": _bitcast,
    "clamp": _clamp,
    "is_finite": lambda e: e.emit(
        ops.Less(), e.builder.apply(ops.Abs(), *e.operands), e.number(math.inf)
    ),
    "gt": lambda e: e.emit(ops.Less(), *e.operands[::-1]),
    "ge": lambda e: e.emit(ops.LessEqual(), *e.operands[::-1]),
    "ne": lambda e: _not(e, e.step(ops.Equal(), *e.operands)),
    "not": lambda e: _not(e, *e.operands),
    "shift_right_logical": _shift_right(ops.ShiftRight(), "uint"),
    "shift_right_arithmetic": _shift_right(ops.ShiftRightSigned(), "int"),
    "select_n": _select,
    "reduce_sum": _reduce(ops.Sum),
    "reduce_max": _reduce(ops.ReduceMax),
    "reduce_min": _reduce(ops.ReduceMin),
    "reduce_or": _reduce(ops.ReduceMax),
    "reduce_and": _reduce(ops.ReduceMin),
    "argmax": lambda e: e.emit(ops.ArgMax(int(e["axes"][0]))),
    "argmin": lambda e: e.emit(ops.ArgMin(int(e["axes"][0]))),
    **dict.fromkeys(("reshape", "squeeze"), _reshape),
    "broadcast_in_dim": _broadcast,
    "transpose": products.transpose,
    "tile": lambda e: e.emit(ops.Reshape(), e.builder.tiled(e.operands[0], e["reps"])),
    "slice": _slice,
    "rev": _reverse,
    "concatenate": lambda e: e.emit(
        ops.Concatenation(int(e["dimension"])), *(t for t in e.operands if t.size)
    ),
    **dict.fromkeys(("split", "unstack"), _split),
    "stack": _stack,
    "pad": _pad,
    "dot_general": products.dot,
    "conv_general_dilated": _only("float", products.convolution),
}
