"""Makes one Verilog module of each repeated part, however many times it is placed.

To elaborate every one of 65,536 PEs would take hours.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any

from amaranth import Instance, Value
from amaranth.lib import wiring


def ports_of(component: wiring.Component, joint: str = "_") -> dict[str, tuple[Value, wiring.Flow]]:
    """Returns each port that has any bits, under a flat name such as `host_read_valid`."""
    return {
        joint.join(map(str, path)): (Value.cast(value), member.flow)
        for path, member, value in component.signature.flatten(component)
        if len(Value.cast(value))
    }


class Library(abc.ABC):
    """Parts are collected under this platform. On any other, they are ordinary components."""

    in_hand: wiring.Component | None = None  # whose own module is being made

    @abc.abstractmethod
    def instance(self, part: wiring.Component) -> Instance: ...


def emitted_once(elaborate: Callable[[Any, object], Any]) -> Callable[[Any, object], Any]:
    """Marks the `elaborate` of a part. It has no reset, and its ints and bools define it."""

    @functools.wraps(elaborate)
    def elaborate_or_place(part: wiring.Component, platform: object) -> Any:
        if isinstance(platform, Library) and part is not platform.in_hand:
            return platform.instance(part)
        return elaborate(part, platform)

    return elaborate_or_place
