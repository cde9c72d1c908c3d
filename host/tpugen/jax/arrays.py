"""Defines a result that stays on the device until it is read. On a slice, it is also a future."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import core as internals  # JAX has no public way to add a kind of array
from jax._src import dtypes
from jax.extend import core

from tpugen.compiler.frontends.jax.randomness import from_bits
from tpugen.jax.layouts import Layout
from tpugen.runtime.chip import Value

_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift divmod"
_SPECIAL = "lt le gt ge eq ne neg pos abs invert getitem iter bool int float index complex round"


class DeviceArray(jax.Array):
    """Acts as a `jax.Array` whose values are fetched from the device when they are first needed.

    Its shape and type are known without fetching anything.
    """

    __array_priority__ = 100

    def __init__(self, aval: Any, shares: Sequence[Value], layout: Layout) -> None:
        self._aval, self.shares, self.layout = aval, shares, layout

    aval = property(lambda self: self._aval)
    shape = property(lambda self: self.aval.shape)
    dtype = property(lambda self: self.aval.dtype)
    ndim = property(lambda self: self.aval.ndim)
    size = property(lambda self: self.aval.size)
    weak_type = property(lambda self: self.aval.weak_type)
    sharding = property(lambda self: self.fetched.sharding)

    @functools.cached_property
    def fetched(self) -> jax.Array:
        parts = [share.fetch() for share in self.shares[: None if self.layout else 1]]
        with jax.ensure_compile_time_eval():
            bits = jnp.asarray(self.layout.join(parts) if self.layout else parts[0])
            if bits.dtype != self.dtype:
                return from_bits(bits, self.aval)
            convert = core.primitives.convert_element_type_p.bind
            return convert(bits, new_dtype=bits.dtype, weak_type=self.weak_type, sharding=None)

    def is_ready(self) -> bool:
        return all(share.is_ready for share in self.shares)

    def block_until_ready(self) -> "DeviceArray":
        for share in self.shares:
            share.wait()
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(_REAL, name):
            raise AttributeError(name)
        return getattr(self.fetched, name)

    def __array__(self, *arguments: Any, **options: Any) -> np.ndarray:
        return self.fetched.__array__(*arguments, **options)

    def __len__(self) -> int:
        return len(np.broadcast_to(False, self.shape))

    def __reduce__(self) -> Any:
        return operator.getitem, ([self.fetched], 0)


def _forwarded(name: str) -> Callable[..., Any]:
    def method(self: DeviceArray, *others: Any, **options: Any) -> Any:
        others = tuple(x.fetched if isinstance(x, DeviceArray) else x for x in others)
        return getattr(self.fetched, name)(*others, **options)

    return method


_REAL = type(jnp.zeros(()))
_NAMES = [*_SPECIAL.split(), *(side + x for x in _OPERATORS.split() for side in ("", "r"))]
for _name in [*_NAMES, "repr", "str", "format", "dlpack", "dlpack_device", "array_namespace"]:
    setattr(DeviceArray, f"__{_name}__", _forwarded(f"__{_name}__"))
# What it would inherit are stubs.
for _name in (name for name in vars(jax.Array) if name[0] != "_" and name not in vars(DeviceArray)):
    setattr(DeviceArray, _name, property(operator.attrgetter(f"fetched.{_name}")))
internals.pytype_aval_mappings[DeviceArray] = operator.attrgetter("aval")
dtypes.register_canonicalize_value_handler(DeviceArray, operator.attrgetter("fetched"))
