"""What the driver needs of a TPU, and how one is found by name."""

import abc
import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from importlib.metadata import entry_points
from typing import Any, Protocol, Self, runtime_checkable

from tpugen.spec.config import Config, unknown_name
from tpugen.spec.errors import InputError
from tpugen.spec.link import Queued
from tpugen.spec.topology import Cable, End

ENTRY_POINT_GROUP = "tpugen.devices"
FABRIC_GROUP = "tpugen.fabrics"
WAIT_CYCLES = 100_000


class Memory(enum.IntEnum):
    HOST = 0  # offsets count from the start of the DMA window
    WEIGHTS = 1


class Device(Protocol):
    """Registers, two memories and an interrupt. An entry point calls it with a `Config` or None."""

    def reset(self) -> None:
        """Pull the core's reset line. Memories keep their contents."""

    def read_registers(self, offset: int, count: int) -> list[int]:
        """Consecutive registers, so that a slow link can fetch them at once."""

    def write_register(self, offset: int, value: int) -> None: ...

    def reserve(self, window_bytes: int, weight_bytes: int) -> int:
        """Set memory aside in place of any earlier, and return the window's bus address."""

    def read_memory(self, memory: Memory, offset: int, size: int) -> bytes:
        """Weight memory is read and written in whole rows."""

    def write_memory(self, memory: Memory, offset: int, data: bytes) -> None: ...

    def wait_for_interrupt(self) -> bool:
        """Whether it came. Give up after no fewer than `WAIT_CYCLES` of the core's clock."""

    def close(self) -> None: ...


@runtime_checkable
class Simulator(Protocol):
    def twins(self, most: int) -> AbstractContextManager[Sequence[Device]]:
        """More devices like it, one for each spare core of this computer, until the block ends."""


@runtime_checkable
class Queueing(Protocol):
    """A device that starts one run as another ends, and has a memory of its own."""

    settings: Mapping[str, int]  # those of a `Config` that describe that memory
    second_window: int | None  # its offset from the first, if `reserve` found room for one

    def queue(self, window: int) -> None:
        """Start with the window at that offset, when the present run is done."""

    def wait_for_queue(self) -> Queued:
        """Until the run no longer waits. Give up as `wait_for_interrupt` does."""


class Fabric(Protocol):
    """Chips on one clock, and a switch between their links. It is given a `Config` and a count."""

    @property
    def chips(self) -> Sequence[Device]: ...

    @property
    def cycles(self) -> int:
        """Of their clock, so far."""

    def wire(self, cables: Sequence[Cable], pairs: Sequence[tuple[int, int]]) -> None:
        """In place of all earlier ones, and of any word that is still on them.

        Each of the `pairs` is two cores that share their CMEMs.
        """

    def grow(self, chip: int, memory: Memory, size: int) -> None:
        """Makes what `reserve` set aside larger, and keeps its contents."""

    def start(self, chips: Sequence[int], *, warm: bool) -> None:
        """Write START to them all in one cycle."""

    def wait(self, cycles: int) -> None:
        """Until any chip interrupts, or for that long."""

    def idle(self, cycles: int) -> None: ...

    def cut(self, end: End, after: int) -> None:
        """For good, that many cycles from now."""

    def fail(self, chip: int, after: int) -> None:
        """Likewise. It is then silent, and its registers read as all ones."""

    def set_bit_errors(self, rate: float, seed: int) -> None: ...

    def close(self) -> None: ...


class Closing(abc.ABC):
    """A `with` block closes it."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def names_in(group: str) -> list[str]:
    return sorted(entry_points(group=group).names)


def find(group: str, kind: str, name: str) -> Callable[..., Any]:
    if name not in names_in(group):
        raise unknown_name(kind, name, names_in(group))
    return entry_points(group=group)[name].load()


def connect(name: str, config: Config | None, **options: Any) -> Device:
    """In NAME:ADDRESS, what follows the colon becomes the option `address`."""
    name, colon, address = name.partition(":")
    make = find(ENTRY_POINT_GROUP, "device", name)
    options |= {"address": address} if colon else {}
    signature = inspect.signature(make)
    try:
        signature.bind(config, **options)
    except TypeError:
        taken = ", ".join(list(signature.parameters)[1:]) or "no options"
        raise InputError(
            f"the {name} device takes {taken}, and was given {', '.join(options) or 'none'}"
        ) from None
    return make(config, **options)
