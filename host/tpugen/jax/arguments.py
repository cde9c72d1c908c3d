"""Handles a JAX function's static arguments, and its donated ones, which are its state."""

import functools
import inspect
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from tpugen.compiler.graph.ir import Graph, Tensor
from tpugen.spec.errors import InputError

Numbers = int | Iterable[int] | None
Names = str | Iterable[str] | None


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    """Wraps a static argument as a pytree with no leaves, so that JAX traces again if it changes.

    `kind` tells apart values that compare equal, such as 1 and 1.0.
    """

    value: Hashable
    kind: type


class Arguments:
    """Records which of a function's arguments are donated, and which are static.

    As in `jax.jit`, if only positions or only names are given, the signature supplies the others.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        donated: tuple[Numbers, Names],
        static: tuple[Numbers, Names] = (None, None),
    ) -> None:
        self._donated, self._static = (
            _chosen(fn, "donate", *donated),
            _chosen(fn, "static", *static),
        )
        if both := self._donated & self._static:
            raise InputError(
                f"the argument {min(both, key=str)!r} cannot be both static and donated"
            )

    def wrapped(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[tuple, dict]:
        def wrap(key: int | str, value: Any) -> Any:
            if not self._static & {key, key - len(args) if isinstance(key, int) else key}:
                return value
            try:
                hash(value)
            except TypeError:
                kind = type(value).__name__
                raise InputError(
                    f"the static argument {key!r} must be hashable, and is a {kind}"
                ) from None
            return _Static(value, type(value))

        return tuple(itertools.starmap(wrap, enumerate(args))), {
            k: wrap(k, x) for k, x in kwargs.items()
        }

    def unwrapping(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        def plain(x: Any) -> Any:
            return x.value if isinstance(x, _Static) else x

        @functools.wraps(fn, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            return fn(*map(plain, args), **{name: plain(x) for name, x in kwargs.items()})

        return call

    def donated(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[range]:
        """Returns, for each donated argument, the positions of its leaves among all the leaves."""
        given: list[tuple[int | str, Any]] = [*enumerate(args), *sorted(kwargs.items())]
        ends = [0, *itertools.accumulate(len(jax.tree.leaves(each)) for _, each in given)]
        return [range(*ends[n : n + 2]) for n, (key, _) in enumerate(given) if key in self._donated]


def _chosen(fn: Callable[..., Any], role: str, numbers: Numbers, names: Names) -> set[int | str]:
    positions: list[Any] = (
        list(numbers) if isinstance(numbers, Iterable) else [numbers] * (numbers is not None)
    )
    keywords = [names] if isinstance(names, str) else list(names or ())
    if not all(type(n) is int and (n >= 0 or role == "static") for n in positions):
        raise InputError(f"{role}_argnums takes arguments' positions, from 0, not {numbers!r}")
    if not (positions or keywords):
        return set()
    parameters = inspect.signature(fn).parameters.values()
    kinds, known = {each.kind.name for each in parameters}, [each.name for each in parameters]
    ordered = [each.name for each in parameters if each.kind.name.startswith("POSITIONAL")]
    lacking = [
        n
        for n in positions
        if not -len(ordered) <= n < len(ordered) and "VAR_POSITIONAL" not in kinds
    ]
    if lacking := lacking + [x for x in keywords if x not in known and "VAR_KEYWORD" not in kinds]:
        raise InputError(
            f"the function has no argument {lacking[0]!r} for {role}_argnums or {role}_argnames"
        )
    chosen = {*positions, *keywords}
    pairs = enumerate(ordered) if not (positions and keywords) else ()
    return chosen.union(*(pair for pair in pairs if chosen.intersection(pair)))


def paired(donated: Iterable[Tensor], results: Iterable[Tensor]) -> dict[str, str]:
    """Maps each donated leaf to the result that replaces it, if there is one.

    As in `jax.jit`, each result in turn takes the first free leaf of its shape and type.
    """
    free: dict[tuple, deque[str]] = defaultdict(deque)
    for tensor in donated:
        free[tensor.shape, tensor.dtype].append(tensor.name)
    pairs = [(own.popleft(), t) for t in results if (own := free[t.shape, t.dtype])]
    return {name: result.name for name, result in pairs if result.data is None}


def require_whole_pairs(graph: Graph, argument: range) -> None:
    """Refuses a donated argument unless consecutive results replace all its leaves, in order.

    Any pairing will do for a call, but in a program it decides what the next step starts from.
    """
    names = [graph.inputs[leaf] for leaf in argument]
    for name in names:
        if name not in graph.state:
            raise InputError(
                f"{name} is donated, and no computed result of its shape and type takes its "
                "place; return its new value, or do not donate it"
            )
    for first, second in itertools.pairwise(names):
        old, new = graph.state[first], graph.state[second]
        if graph.outputs.index(new) != graph.outputs.index(old) + 1:
            raise InputError(
                f"by their shapes and types, {old} would replace {first}, and {new} would replace "
                f"{second}; return the new state first, in the order of the donated arguments"
            )
