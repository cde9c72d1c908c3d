"""Drives one chip of a pod, which holds several programs, each in an area of its memories."""

import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tpugen.compiler.graph.ir import Tensor
from tpugen.compiler.image.binary import Binary
from tpugen.compiler.image.entries import entries_of
from tpugen.compiler.kernels import View
from tpugen.runtime.chip import Value
from tpugen.runtime.device import Fabric, Memory
from tpugen.runtime.driver import Driver, rows_of
from tpugen.runtime.places import Place
from tpugen.spec import registers, sparse
from tpugen.spec.errors import DeviceError, InputError
from tpugen.spec.far import FAR
from tpugen.spec.faults import DeviceFault
from tpugen.spec.registers import PROGRAM_ALIGNMENT, Counters, Register


@dataclass(eq=False)
class Area:
    """Holds a range of a chip's window and of its weight rows, until nothing refers to it."""

    window: range
    rows: range
    # What its inputs' and outputs' places hold, and the results that have no other copy.
    contents: weakref.WeakValueDictionary[Place, Value] = field(
        default_factory=weakref.WeakValueDictionary
    )
    residents: weakref.WeakSet[Any] = field(default_factory=weakref.WeakSet)


class Member(Driver):
    """Drives one chip of a pod.

    `number` is the chip's number in the fabric. `rank` is its place in the pod, unless it is a
    spare.
    """

    def __init__(self, fabric: Fabric, number: int) -> None:
        super().__init__(fabric.chips[number])
        self.number = self.rank = number
        self.areas = weakref.WeakSet[Area]()
        self._fabric, self._base = fabric, self.device.reserve(0, 0)
        self._sizes = dict.fromkeys(Memory, 0)
        self._programs = weakref.WeakKeyDictionary[Binary, Area]()
        self._tables: dict[tuple[Register, int], int] = {}

    @property
    def has_failed(self) -> bool:
        return self.read(registers.ID) == [registers.SILENCE]

    @property
    def failure(self) -> DeviceError:
        return DeviceError(
            f"chip {self.rank} has failed; replace it with a spare, or use a slice without it"
        )

    def area_of(self, binary: Binary) -> Area:
        """Returns the area that holds the binary, and uploads the binary the first time."""
        if binary not in self._programs:
            area = self.allocate(rows_of(binary, self.config), binary.window_bytes)
            self.upload(binary, area.window.start, area.rows.start)
            self._programs[binary] = area
        return self._programs[binary]

    def allocate(self, rows: int, window_bytes: int = 0) -> Area:
        areas, config = list(self.areas), self.config
        window = _first_fit((area.window for area in areas), registers.whole_pages(window_bytes))
        own = _first_fit((area.rows for area in areas), rows + -rows % PROGRAM_ALIGNMENT)
        if own.stop * config.far_row_bytes >= FAR:
            raise InputError(
                f"the programs and results on chip {self.rank} need more than {FAR:,} bytes of its "
                "weight memory; drop some that are no longer needed"
            )
        for memory, size in ((Memory.HOST, window.stop), (Memory.WEIGHTS, own.stop * config.cols)):
            if size > self._sizes[memory]:
                self._fabric.grow(self.number, memory, size)
                self._sizes[memory] = size
        self.areas.add(area := Area(window, own))
        return area

    def room_for(self, tensor: Tensor) -> tuple[Area, Place]:
        """Allocates room for a tensor at far addresses, and returns its area and its place."""
        size = self.config.far_row_bytes
        area = self.allocate(-(-tensor.nbytes // size))
        return area, Place(Memory.HOST, FAR + area.rows.start * size)

    def place_of(self, binary: Binary, tensor: Tensor) -> Place:
        """Returns where a binary's tensor lies, counted from the start of the chip's memories."""
        area, place, config = self.area_of(binary), Place.of(binary, tensor), self.config
        row_bytes = config.cols if place.memory == Memory.WEIGHTS else config.far_row_bytes
        start = area.window.start if place.in_window else area.rows.start * row_bytes
        return place._replace(offset=start + place.offset)

    def view_of(self, place: Place, tensor: Tensor) -> View | None:
        """Returns a view of the tensor at far addresses, or None if those cannot reach it.

        They reach no tensor in the window, and reach tables only on some cores.
        """
        config, view = self.config, View.fresh(tensor.name, tensor.dtype, tensor.shape)
        if place.memory == Memory.HOST:
            view.buffer.address = place.offset
            return None if place.in_window else view
        if (
            not config.far_row_bytes * sparse.word_rows(config)
            == sparse.word_bytes(config)
            == config.cols * sparse.word_rows(config)
        ):
            return None
        entries, entry_bytes = entries_of(tensor)
        stride = sparse.pitch(entry_bytes, config) * config.cols
        view.buffer.address, view.buffer.nbytes = FAR + place.offset, entries * stride
        return view.restrided(view.shape, (stride, *view.strides[1:]))

    def set_up(self, binary: Binary, peers: Sequence[int], *, reaches_all: bool) -> None:
        """Writes the registers that the binary needs before START.

        A binary that moves tensors between areas needs `reaches_all`, which grants it all of weight
        memory.
        """
        area = self.area_of(binary)
        rows = range(self._sizes[Memory.WEIGHTS] // self.config.cols) if reaches_all else area.rows
        self.grant(binary, self._base + area.window.start, len(rows))
        self.device.write_register(registers.FIRST_ROW.offset, rows.start)
        self.load_table(registers.PEER, enumerate(peers))

    def take_warm(self, binary: Binary) -> bool:
        """Returns whether CMEM holds that binary's rows.

        From then until `note_warm`, CMEM counts as holding no binary's rows.
        """
        was, self._warm = self._warm, None
        return was is binary

    def note_warm(self, binary: Binary) -> None:
        self._warm = binary

    def ended(self) -> Counters:
        """Acknowledges the end of a run as `finish` does, but names the chip in any fault."""
        try:
            return self.finish()
        except DeviceFault as fault:
            raise DeviceFault(fault.cause, fault.index, self.rank) from None

    def load_table(self, register: Register, entries: Iterable[tuple[int, int]]) -> None:
        for index, value in entries:
            if self._tables.get((register, index)) != value:
                self.device.write_register(register.offset, index << registers.TABLE_SHIFT | value)
                self._tables[register, index] = value


def _first_fit(taken: Iterable[range], size: int) -> range:
    start = 0
    for each in sorted(taken, key=lambda each: each.start):
        if each and each.start - start >= size:
            break
        start = max(start, each.stop)
    return range(start, start + size)
