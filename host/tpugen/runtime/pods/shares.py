"""Defines the results that a pod's chips hold, and the arguments that are built from them."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from tpugen.compiler.graph.ir import Array, Tensor
from tpugen.runtime.chip import Value, lost
from tpugen.runtime.places import Place
from tpugen.runtime.pods.controller import Controller
from tpugen.runtime.pods.member import Area
from tpugen.spec.errors import DeviceError

Box = tuple[range, ...]


class Share(Value):
    """Stands for one chip's part of a result, from the moment that the call is made.

    Once the share is computed, it has a `home` on that chip. It loses that home if the room is
    needed and the host has a copy.
    """

    def __init__(self, controller: Controller, rank: int, tensor: Tensor, making: "Making") -> None:
        super().__init__(lost)
        self.controller, self.rank, self.tensor, self.making = controller, rank, tensor, making
        self.home: tuple[Area, Place] | None = None
        self.readers = 0  # tasks that have yet to move it
        self._error: Exception | None = None

    @property
    def is_ready(self) -> bool:
        return self.making.future.done()

    def wait(self) -> None:
        self.making.future.result()

    def fetch(self) -> Array:
        self.wait()
        return (
            self.controller.ask(self.read) if callable(self._source) and self.home else self.read()
        )

    def read(self) -> Array:
        """Returns the share's numbers. If it has a home, call this on the controller's thread."""
        if callable(self._source) and self.home:
            member = self.controller.switch.members[self.rank]
            if member.has_failed:
                raise member.failure
            self._source = self.home[1].read(member, self.tensor)
        if self._error:
            raise self._error
        return super().fetch()

    @property
    def is_on_host(self) -> bool:
        return not callable(self._source)

    def settle(self, home: tuple[Area, Place] | None) -> None:
        if self.home:
            self.home[0].residents.discard(self)
        self.home = home
        if home:
            home[0].residents.add(self)

    def take_off_chip(self) -> None:
        """Fetches the share if its chip still answers, and gives up its home there."""
        try:
            self.read()
        except DeviceError as error:
            self._error = error.with_traceback(None)
        self.settle(None)


@dataclass(eq=False)
class Making:
    """Holds the future of a call, and the call's turn in the controller's order."""

    future: Future
    turn: int = 0


@dataclass(frozen=True)
class Part:
    """Says which elements of a share go to which elements of an argument.

    `taken` picks them from the share, seen in that `shape`, and `put` places them in the argument.
    """

    share: Share
    shape: tuple[int, ...]
    taken: Box
    put: Box


class Assembled(Value):
    """Stands for one chip's share of an argument, which other shares hold in another layout.

    The chip puts it together from the `parts`, in that `shape`.
    """

    def __init__(self, shape: tuple[int, ...], parts: Sequence[Part]) -> None:
        super().__init__(lost)  # only a chip puts it together
        self.shape, self.parts = shape, parts
