"""Finds the mesh of a function's `shard_map`s, and the arrays that no chip ever needs whole."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from jax.extend import core

from tpugen.compiler.frontends.jax.equation import Mesh
from tpugen.spec.errors import InputError
from tpugen.spec.topology import Topology


def mesh_of(jaxpr: core.Jaxpr) -> Mesh | None:
    """Returns the mesh of a jaxpr's `shard_map`s, if it has any.

    The mesh's axes are those of the torus, in order.
    """
    maps = list(_shard_maps(jaxpr))
    if not (meshes := {tuple(each.params["mesh"].shape.items()) for each in maps}):
        return None
    (names, sizes), manual = zip(*min(meshes), strict=True), {_manual(each) for each in maps}
    if len(meshes) > 1 or len(names) > 3 or manual != {frozenset(names)}:
        listing = " and ".join(str(dict(mesh)) for mesh in sorted(meshes))
        raise InputError(
            "a function's shard_maps must all be over every axis of one mesh, of one to three "
            f"axes; this one has {listing}"
        )
    return Mesh(Topology.parse("x".join(map(str, sizes))), names)


def _manual(equation: core.JaxprEqn) -> frozenset:
    return equation.params["newly_manual_axes"]


def _shard_maps(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    for equation in jaxpr.eqns:
        if equation.primitive.name == "shard_map":
            yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _shard_maps(inner)


class Edges:
    """Finds the arguments and results that the host deals out to the chips and puts together.

    `specs` has the arguments that only `shard_map`s read, all cut in one way, and the results that
    come straight from a `shard_map`.
    """

    def __init__(self, jaxpr: core.Jaxpr) -> None:
        cuts: dict[Any, set] = defaultdict(set)
        made: dict[Any, Any] = {}
        self._parts: dict[Any, Any] = {}
        for equation in jaxpr.eqns:
            is_map = equation.primitive.name == "shard_map"
            for n, var in enumerate(equation.invars):
                if isinstance(var, core.Var):
                    cuts[var].add(equation.params["in_specs"][n] if is_map else None)
                    self._parts[var] = is_map and equation.params["jaxpr"].invars[n].aval
            if is_map:
                made |= zip(equation.outvars, equation.params["out_specs"], strict=True)
        results = {var for var in jaxpr.outvars if isinstance(var, core.Var)}
        alike = (var for var in jaxpr.invars if len(cuts[var] - {None}) == len(cuts[var]) == 1)
        self.specs = {var: next(iter(cuts[var])) for var in alike if var not in results}
        self.specs |= {var: made[var] for var in results if var in made and not cuts[var]}

    def own(self, argument: core.Var) -> Any:
        """Returns the type of the part of an argument that one chip gets."""
        return self._parts[argument] if argument in self.specs else argument.aval
