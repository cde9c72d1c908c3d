"""Defines what the driver needs of a TPU, and finds a device by its name."""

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
    """Names the two memories of a device that the host reads and writes."""

    HOST = 0  # offsets count from the start of the DMA window
    WEIGHTS = 1


class Device(Protocol):
    """Describes what the driver needs of a TPU: registers, two memories and an interrupt.

    Wrap an object that has these methods as `tpugen.Tpu(device)`, or register its class in the
    `tpugen.devices` group of entry points. `tpugen.open` calls that class with a `Config` or None.
    """

    def reset(self) -> None:
        """Pulls the core's reset line. The memories keep their contents."""

    def read_registers(self, offset: int, count: int) -> list[int]:
        """Reads `count` consecutive registers, which a slow link can fetch in one request."""

    def write_register(self, offset: int, value: int) -> None:
        """Writes a 32-bit value to the register at that byte offset."""

    def reserve(self, window_bytes: int, weight_bytes: int) -> int:
        """Sets memory aside for the DMA window and the weights, in place of any earlier memory.

        It returns the window's bus address.
        """

    def read_memory(self, memory: Memory, offset: int, size: int) -> bytes:
        """Reads bytes from the DMA window or from weight memory, which is read in whole rows."""

    def write_memory(self, memory: Memory, offset: int, data: bytes) -> None:
        """Writes bytes to the DMA window or to weight memory, which is written in whole rows."""

    def wait_for_interrupt(self) -> bool:
        """Waits for the core's interrupt, and returns whether it came.

        It must not give up before `WAIT_CYCLES` cycles of the core's clock have passed.
        """

    def close(self) -> None:
        """Releases whatever the device holds, such as a simulator's process or a port."""


@runtime_checkable
class Simulator(Protocol):
    def twins(self, most: int) -> AbstractContextManager[Sequence[Device]]:
        """Opens more devices like this one for a `with` block, one for each spare CPU core."""


@runtime_checkable
class Queueing(Protocol):
    """Describes a device that has its own memory, and can start one run as another ends."""

    settings: Mapping[str, int]  # those of a `Config` that describe that memory
    second_window: int | None  # its offset from the first, if `reserve` found room for one

    def queue(self, window: int) -> None:
        """Queues a run in the window at that offset, to start when the present run is done."""

    def wait_for_queue(self) -> Queued:
        """Waits until the queued run no longer waits, or gives up as `wait_for_interrupt` does."""


class Fabric(Protocol):
    """Describes a pod's hardware: chips on one clock, and a switch between their links.

    A fabric is made from a `Config` and a number of chips.
    """

    @property
    def chips(self) -> Sequence[Device]: ...

    @property
    def cycles(self) -> int:
        """Returns how many cycles of the chips' clock have passed so far."""

    def wire(self, cables: Sequence[Cable], pairs: Sequence[tuple[int, int]]) -> None:
        """Connects these cables in place of all earlier ones, and drops any word still on those.

        Each of the `pairs` is two cores that share their CMEMs.
        """

    def grow(self, chip: int, memory: Memory, size: int) -> None:
        """Enlarges the memory that `reserve` set aside on a chip, and keeps its contents."""

    def start(self, chips: Sequence[int], *, warm: bool) -> None:
        """Writes START to all these chips in the same cycle."""

    def wait(self, cycles: int) -> None:
        """Waits until any chip interrupts, or for that many cycles at most."""

    def idle(self, cycles: int) -> None: ...

    def cut(self, end: End, after: int) -> None:
        """Breaks the link at this end for good, `after` cycles from now."""

    def fail(self, chip: int, after: int) -> None:
        """Stops a chip for good, `after` cycles from now.

        The chip's links are then silent, and its registers read as all ones.
        """

    def set_bit_errors(self, rate: float, seed: int) -> None: ...

    def close(self) -> None: ...


class Closing(abc.ABC):
    """Makes a class into a context manager that calls `close` when the `with` block ends."""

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
    """Opens a device by name. In NAME:ADDRESS, what follows the colon is the option `address`."""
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
