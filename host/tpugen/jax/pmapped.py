"""Defines `pmap`, which runs a JAX function as one program on every chip of a pod."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.extend import core

from tpugen.compiler.frontends.jax.equation import Mesh
from tpugen.jax.arguments import Arguments
from tpugen.jax.compiled import Compiled, Transformed, flattened, require_floats
from tpugen.jax.layouts import Layout, Stacked
from tpugen.runtime.pods import Pod, Slice, open_pod
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.topology import Topology


def _axes(prefix: Any, tree: Any, name: str) -> list[int | None]:
    """Expands a prefix tree of axes, and returns one axis for each leaf of `tree`."""
    try:
        each = jax.tree.broadcast(prefix, tree, is_leaf=lambda axis: axis is None)
        axes = cast(Any, jax.tree.structure(tree)).flatten_up_to(each)
    except ValueError as error:
        raise InputError(
            f"{name} must be a prefix of the tree that it describes: {error}"
        ) from None
    if odd := [axis for axis in axes if axis is not None and type(axis) is not int]:
        raise InputError(f"{name} must hold whole numbers or None, not {odd[0]!r}")
    return axes


def _stacked(axes: Sequence[int | None], ranks: Sequence[int]) -> list[Layout]:
    return [None if n is None else Stacked(n % rank) for n, rank in zip(axes, ranks, strict=True)]


class Pmapped(Transformed):
    """Runs a JAX function on every chip of a pod when it is called. Get one from `pmap`.

    `counters` holds the counters of the slowest chip in the last call, and `estimate` models a
    chip's counters without running anything. `close` releases a pod that the function opened for
    itself.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        axis_name: Hashable,
        pod: str | Pod | Slice,
        axes: tuple[Any, Any],
        device: str,
        config: Config,
        arguments: Arguments,
    ) -> None:
        placed = pod if isinstance(pod, Pod | Slice) else None
        topology = placed.topology if placed else Topology.parse(str(pod))
        topology.require_ports(config)
        self._mesh, self._device = Mesh(topology, (axis_name,) * (axis_name is not None)), device
        super().__init__(fn, config, arguments, placed, self._mesh)
        self._in_axes, self._out_axes = axes

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        compiled, leaves, axes = self._prepare(args, kwargs)
        out_axes = _axes(self._out_axes, compiled.shapes, "out_axes")
        avals = list(map(self._whole_type, jax.tree.leaves(compiled.shapes), out_axes))
        layouts = (
            _stacked(axes, [np.ndim(leaf) for leaf in leaves]),
            _stacked(out_axes, [x.ndim for x in avals]),
        )
        return self._call(compiled, leaves, layouts, avals)

    def _machine(self, jaxpr: core.Jaxpr) -> tuple[Config, Mesh]:
        return self.config, self._mesh

    def _open(self, compiled: Compiled) -> Pod:
        return open_pod(str(self._mesh.pod), self._device, self.config)

    def _whole_type(self, share: Any, axis: int | None) -> Any:
        shape = list(share.shape)
        if axis is not None and not -share.ndim - 1 <= axis <= share.ndim:
            raise InputError(f"out_axes has {axis}, for a result of shape {shape}")
        if axis is not None:
            shape.insert(axis % (share.ndim + 1), self._mesh.pod.chips)
        return jax.core.ShapedArray(tuple(shape), share.dtype, share.weak_type)

    def _prepare(
        self, args: tuple, kwargs: dict[str, Any]
    ) -> tuple[Compiled, Sequence[Any], Sequence[int | None]]:
        leaves, structure = flattened((args, kwargs), "pmap")
        prefix = tuple(self._in_axes) if isinstance(self._in_axes, list) else self._in_axes
        axes = _axes((prefix, 0), (args, kwargs), "in_axes")
        types = list(map(self._share_type, leaves, axes))
        return self._compiled_for(structure, types), leaves, axes

    def _share_type(self, leaf: Any, axis: int | None) -> Any:
        whole, pod = jax.typeof(leaf), self._mesh.pod
        if axis is None:
            return whole
        shape = list(whole.shape)
        if not -len(shape) <= axis < len(shape) or shape.pop(axis) != pod.chips:
            raise InputError(
                f"on a {pod} pod, axis {axis} of an argument must have {pod.chips} elements, and "
                f"its shape is {list(whole.shape)}; in_axes=None gives every chip all of one"
            )
        return whole.update(shape=tuple(shape))


def pmap(
    fn: Callable[..., Any],
    axis_name: Hashable = None,
    pod: str | Pod | Slice = "2x2",
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    donate_argnums: int | Iterable[int] = (),
    device: str = "rtl",
    config: Config | None = None,
) -> Pmapped:
    """Maps `fn` over a pod's chips as `jax.pmap` does, and runs its collectives on the links.

    `pod` may be a shape such as "2x2", whose chips have the `pod` preset by default. It may also be
    a pod from `tpugen.open_pod`, which has its own device and configuration, or a slice of such a
    pod. On a slice, a call returns futures at once.
    """
    config = pod.config if isinstance(pod, Pod | Slice) else config or Config.preset("pod")
    require_floats(config, "pod")
    return Pmapped(
        fn,
        axis_name,
        pod,
        (in_axes, out_axes),
        device,
        config,
        Arguments(fn, (donate_argnums, None)),
    )
