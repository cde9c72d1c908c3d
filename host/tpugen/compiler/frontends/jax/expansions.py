"""Writes primitives in JAX, in terms of simpler ones, to be traced in their place."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from tpugen.compiler.frontends.jax import indexing, products, sorting
from tpugen.compiler.frontends.jax.collectives import COLLECTIVES
from tpugen.compiler.frontends.jax.equation import Equation, Unsupported
from tpugen.compiler.frontends.jax.functions import FUNCTIONS, round_away

MAX_UNROLLED = 1024  # steps of a scan, or elements of a window
_FINER = ("float32", "float16")  # than bf16
Array = jax.Array
Combine = Callable[[Array, Array], Array]


def _require_few(count: int, what: str) -> None:
    if not 0 < count <= MAX_UNROLLED:
        raise Unsupported(f"with {count:,} {what}, not 1 to {MAX_UNROLLED:,},")


def _unrolled(e: Equation, *operands: Array) -> list[Array]:
    ends = (e["num_consts"], e["num_consts"] + e["num_carry"])
    fixed, carried, sequences = operands[: ends[0]], operands[slice(*ends)], operands[ends[1] :]
    order, made = slice(None, None, -1 if e["reverse"] else 1), []
    for step in range(e["length"])[order]:
        results = core.jaxpr_as_fun(e["jaxpr"])(*fixed, *carried, *(x[step] for x in sequences))
        carried = results[: e["num_carry"]]
        made.append(results[e["num_carry"] :])
    return [*carried, *(jnp.stack(column[order]) for column in zip(*made, strict=True))]


def _while_any(e: Equation, *operands: Array) -> list[Array]:
    """Expands a `while` under `vmap` into a loop that runs while any sample's condition holds.

    Each sample has its own condition, and rests once that is false.
    """
    middle, first = e["cond_nconsts"], e["cond_nconsts"] + e["body_nconsts"]

    def goes_on(carries: list[Array]) -> Array:
        return core.jaxpr_as_fun(e["cond_jaxpr"])(*operands[:middle], *carries)[0]

    def step(carries: list[Array]) -> list[Array]:
        moves = goes_on(carries)
        made = core.jaxpr_as_fun(e["body_jaxpr"])(*operands[middle:first], *carries)
        return [
            jnp.where(lax.broadcast_in_dim(moves, old.shape, range(moves.ndim)), new, old)
            for old, new in zip(carries, made, strict=True)
        ]

    return lax.while_loop(lambda carries: goes_on(carries).any(), step, list(operands[first:]))


def _working(x: Array) -> Array:
    return x.astype(np.float32) if jnp.issubdtype(x.dtype, jnp.floating) else x


def _cumulative(combine: Combine, identity: Callable[[Any], Any]) -> Callable[..., Array]:
    """Returns the expansion of a cumulative operation, such as `cumsum`.

    Each step doubles the reach of every element.
    """

    def scan(e: Equation, x: Array) -> Array:
        total, axis = _working(x), e["axis"]
        for power in range((x.shape[axis] - 1).bit_length()):
            shift = (-1 if e["reverse"] else 1) << power
            margins = [(shift, -shift, 0) if n == axis else (0, 0, 0) for n in range(x.ndim)]
            total = combine(total, lax.pad(total, total.dtype.type(identity(total.dtype)), margins))
        return total.astype(x.dtype)

    return scan


def _by_halves(combine: Combine) -> Callable[..., Array]:
    """Returns the expansion of a reduction that the vector unit lacks, which combines halves."""

    def reduce(e: Equation, x: Array) -> Array:
        rows = jnp.moveaxis(_working(x), e["axes"], range(len(e["axes"]))).reshape(
            -1, *e.result.shape
        )
        while len(rows) > 1:
            half = len(rows) // 2
            rows = jnp.concatenate([combine(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
        return rows[0].astype(x.dtype)

    return reduce


def _taps(e: Equation, x: Array, fill: float, shape: Sequence[int]) -> Iterator[tuple[Any, Array]]:
    """Yields each place in the window, and what lies there in each of the windows."""
    _require_few(int(np.prod(e["window_dimensions"])), "elements in its window")
    ones, strides = [1] * x.ndim, np.array(e["window_strides"])
    gaps = e.parameters.get("base_dilation", ones)
    widths = [(*ends, n - 1) for ends, n in zip(e["padding"], gaps, strict=True)]
    x = lax.pad(x, x.dtype.type(fill), widths)
    for tap in np.ndindex(*e["window_dimensions"]):
        start = np.multiply(tap, e.parameters.get("window_dilation", ones))
        stop = start + (np.array(shape) - 1) * strides + 1
        yield start, lax.slice(x, start.tolist(), stop.tolist(), strides.tolist())


def _extreme(dtype: Any, sign: int) -> Any:
    """Returns the greatest value of a type if `sign` is positive, and otherwise the least."""
    if jnp.issubdtype(dtype, jnp.floating):
        return sign * np.inf
    limits = (False, True) if dtype == np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return limits[sign > 0]


def _reduce_window(combine: Combine, sign: int) -> Callable[..., Array]:
    """Returns the expansion of a reduction over windows.

    It pads with the extreme value of the given sign, or with zeros if `sign` is 0.
    """

    def reduce(e: Equation, x: Array) -> Array:
        wide = _working(x)
        taps = _taps(e, wide, sign and _extreme(wide.dtype, sign), e.result.shape)
        return functools.reduce(combine, (values for _, values in taps)).astype(x.dtype)

    return reduce


def _select_and_scatter_add(e: Equation, slopes: Array, x: Array) -> Array:
    """Expands the gradient of a max or min pool. Each window's slope goes to its first extreme."""
    sign = 1 if e["select_prim"].name in ("ge", "gt") else -1
    taps = list(_taps(e, x * sign, -np.inf, slopes.shape))
    best, total = functools.reduce(jnp.maximum, (values for _, values in taps)), jnp.zeros_like(x)
    strides, before = np.array(e["window_strides"]), np.array(e["padding"])[:, 0]
    for start, values in taps:
        own, slopes = jnp.where(values == best, slopes, 0), jnp.where(values == best, 0, slopes)
        low = start - before
        high = np.array(x.shape) - low - (np.array(own.shape) - 1) * strides - 1
        margins = list(zip(low.tolist(), high.tolist(), (strides - 1).tolist(), strict=True))
        total += lax.pad(own, own.dtype.type(0), margins)
    return total


def _terms_of(e: Equation) -> int:
    """Returns how many bf16 terms stand for a product's operand, at the precision asked for."""
    asked = e.parameters.get("precision")
    if asked is None or not any(tensor.dtype in _FINER for tensor in e.operands):
        return 1
    if not isinstance(asked, tuple):
        raise Unsupported(f"with the algorithm {asked}")
    return max({"HIGH": 2, "HIGHEST": 3}.get(precision.name, 1) for precision in asked)


def _precise_product(primitive: core.Primitive, e: Equation, *operands: Array) -> Array:
    """Expands a product whose operands are each split into several bf16 terms.

    It takes three passes for two terms, or six for three, and adds the smallest first.
    """

    def split(x: Array) -> Iterator[Array]:
        """Yields the bf16 terms of x. None is rounded up so far that their sum overflows."""
        x, most = x.astype(np.float32), float(jnp.finfo(jnp.bfloat16).max)
        for place in range(_terms_of(e)):
            term = x.clip(-most / 256**place, most / 256**place)
            term = (term if place else jnp.where(jnp.isinf(x), x, term)).astype(jnp.bfloat16)
            yield term
            x -= term.astype(np.float32)

    left, right = (list(split(x)) for x in operands)
    plain = {**e.parameters, "precision": None, "preferred_element_type": np.dtype(np.float32)}
    pairs = sorted(itertools.product(range(len(left)), repeat=2), key=sum, reverse=True)
    kept = [(left[i], right[j]) for i, j in pairs if i + j < len(left)]
    *lesser, main = (primitive.bind(*pair, **plain) for pair in kept)
    # An infinity has no lesser terms, and would make NaN of the other operand's.
    total = functools.reduce(operator.add, lesser) + main
    return jnp.where(jnp.isfinite(main), total, main).astype(e.result.dtype)


def _retyped_product(e: Equation, *operands: Array) -> Array:
    """Expands a product whose operands need a cast.

    Both operands first take the result's type, except that bytes are multiplied on the array, into
    int32.
    """
    dtype = e.result.dtype if e.result.is_real or not _are_bytes(e) else "int8"
    left, right = (x if x.dtype == dtype else x.astype(dtype) for x in operands)
    how = {
        "precision": e["precision"],
        "preferred_element_type": "int32" if _are_bytes(e) else dtype,
    }
    return lax.dot_general(left, right, e["dimension_numbers"], **how).astype(e.result.dtype)


def _are_bytes(e: Equation) -> bool:
    return not e.result.is_real and all(tensor.dtype in ("int8", "bool") for tensor in e.operands)


def _ungrouped_batch(e: Equation, x: Array, weights: Array) -> Array:
    """Expands a convolution with groups of the batch into one with groups of channels.

    The gradient of a grouped convolution has groups of the batch.
    """
    (batch, channel, *_), groups = e["dimension_numbers"].lhs_spec, e["batch_group_count"]
    parts = jnp.moveaxis(x, (batch, channel), (0, 1))
    parts = parts.reshape(groups, -1, *parts.shape[1:]).swapaxes(0, 1)
    parts = parts.reshape(len(parts), -1, *parts.shape[3:])
    plain = {**e.parameters, "batch_group_count": 1, "feature_group_count": groups}
    return lax.conv_general_dilated_p.bind(
        jnp.moveaxis(parts, (0, 1), (batch, channel)), weights, **plain
    )


def expansion_of(primitive: core.Primitive, e: Equation, unroll: bool) -> Callable[..., Any] | None:
    if primitive.name == "dot_general" and not products.is_plain(e):
        return _retyped_product
    if e.parameters.get("batch_group_count", 1) > 1:
        return _ungrouped_batch
    if primitive.name == "round" and e["rounding_method"].name != "TO_NEAREST_EVEN":
        return round_away
    if primitive.name in _ON_BITS and e.result.dtype != "bool":
        return _by_halves(_ON_BITS[primitive.name])
    if _terms_of(e) > 1:
        return functools.partial(_precise_product, primitive)
    if primitive.name == "scan" and unroll and 0 < e["length"] <= MAX_UNROLLED:
        return _unrolled
    if primitive.name == "while" and e["cond_jaxpr"].out_avals[0].shape:
        return _while_any
    return EXPANSIONS.get(primitive.name)


_ON_BITS = {"reduce_and": operator.and_, "reduce_or": operator.or_}
EXPANSIONS: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    "cumsum": _cumulative(operator.add, lambda dtype: 0),
    "cumprod": _cumulative(operator.mul, lambda dtype: 1),
    "cummax": _cumulative(jnp.maximum, lambda dtype: _extreme(dtype, -1)),
    "cummin": _cumulative(jnp.minimum, lambda dtype: _extreme(dtype, 1)),
    "cumlogsumexp": _cumulative(jnp.logaddexp, lambda dtype: -np.inf),
    "reduce_prod": _by_halves(operator.mul),
    "reduce_xor": _by_halves(operator.xor),
    "sort": sorting.sort,
    "top_k": sorting.top_k,
    "gather": indexing.gather,
    **dict.fromkeys(
        ("scatter", "scatter-mul", "scatter-min", "scatter-max"),
        functools.partial(indexing.scatter, add=False),
    ),
    "scatter-add": functools.partial(indexing.scatter, add=True),
    "scatter-sub": indexing.scatter_sub,
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": indexing.dynamic_update_slice,
    **COLLECTIVES,
    "reduce_window_sum": _reduce_window(operator.add, 0),
    "reduce_window_max": _reduce_window(jnp.maximum, -1),
    "reduce_window_min": _reduce_window(jnp.minimum, 1),
    "select_and_scatter_add": _select_and_scatter_add,
}
