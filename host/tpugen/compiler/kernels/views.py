"""Defines buffers, and the strided views through which kernels read and write them."""

import dataclasses
import enum
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tpugen.compiler.graph.ir import Array, Refusal, zeros

Move = Callable[[Array], Array]  # any of numpy's ways to make a view


class Space(enum.Enum):
    HOST = "host"  # the DMA window
    WEIGHTS = "weight memory"
    CMEM = "CMEM"
    UNIFIED = "unified buffer"


class Role(enum.Enum):
    INPUT = "input"
    OUTPUT = "output"
    CONSTANT = "constant"
    STATE = "state"
    SCRATCH = "scratch"
    STRIPE = "stripe"  # scratch that holds one part of a tensor after another


class NoView(Exception):
    """Is raised when no strides give the arrangement of elements that was asked for."""


@dataclass(eq=False)
class Buffer:
    """Stands for the memory of one tensor.

    Allocation gives it an `address`, and may move scratch from the host to the unified buffer.
    Memory holds a uint8 as the int8 that is 128 less.
    """

    name: str
    dtype: str
    nbytes: int
    role: Role = Role.SCRATCH
    space: Space = Space.HOST
    address: int = 0
    data: Array | None = dataclasses.field(default=None, repr=False)  # a constant's bytes

    @functools.cached_property
    def memory(self) -> Array:
        """Returns bytes for numpy to make views of. Only a constant's contents matter."""
        return zeros((self.nbytes,)) if self.data is None else self.data

    @functools.cached_property
    def is_uniform(self) -> bool:
        """Returns whether the buffer is a constant with one value throughout."""
        size = np.dtype(self.dtype).itemsize
        return self.data is not None and np.array_equal(self.data[size:], self.data[:-size])


@dataclass(frozen=True)
class View:
    """Picks out elements of a buffer by a shape, strides and an offset.

    `strides` and `offset` count bytes. An axis of one element has a stride of 0.
    """

    buffer: Buffer
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def fresh(
        cls, name: str, dtype: str, shape: Sequence[int], order: Sequence[int] | None = None
    ) -> "View":
        """Returns a view of all of a new buffer. `order` gives its axes from the outermost in."""
        strides, size = [0] * len(shape), np.dtype(dtype).itemsize
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], size = size * (shape[axis] > 1), size * shape[axis]
        return cls(Buffer(name, dtype, size), dtype, tuple(shape), tuple(strides))

    @classmethod
    def of(cls, name: str, data: Array) -> "View":
        view = cls.fresh(name, data.dtype.name, data.shape)
        view.buffer.role = Role.CONSTANT
        view.buffer.data = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        return view

    @functools.cached_property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def start(self) -> int:
        """Returns the address of the first element."""
        return self.buffer.address + self.offset

    @property
    def on_host(self) -> bool:
        """Returns whether the DMAs reach the view, as they do in the host's window and in CMEM."""
        return self.buffer.space in (Space.HOST, Space.CMEM)

    @property
    def is_constant(self) -> bool:
        return self.buffer.role is Role.CONSTANT

    @property
    def array(self) -> Array:
        return np.ndarray(self.shape, self.dtype, self.buffer.memory, self.offset, self.strides)

    @property
    def order(self) -> list[int]:
        """Returns the axes from the outermost in. An axis of one element counts as outermost."""
        sizes = [s if n > 1 else math.inf for n, s in zip(self.shape, self.strides, strict=True)]
        return sorted(range(len(sizes)), key=lambda axis: -abs(sizes[axis]))

    @property
    def is_run(self) -> bool:
        """Returns whether the elements follow each other, in numpy's usual order."""
        return self.array.flags.c_contiguous

    @property
    def is_whole(self) -> bool:
        return self.nbytes == self.buffer.nbytes and self.is_run

    @property
    def covers_buffer(self) -> bool:
        """Returns whether the view has each of its buffer's elements once, in any order of axes."""
        return self.through(lambda x: x.transpose(self.order)).is_whole

    @property
    def run(self) -> int | None:
        """Returns the axis along which the elements lie side by side, if there is one."""
        return next((n for n, step in enumerate(self.strides) if step == self.itemsize), None)

    def runs_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == self.itemsize

    def through(self, move: Move) -> "View":
        """Returns the view that `move` makes of this one.

        It raises `NoView` where numpy would copy, unless the view is a constant that can be copied
        now.
        """
        array, memory = move(self.array), self.buffer.memory
        if not array.size:
            raise Refusal("it leaves no elements")
        if np.may_share_memory(array, memory):
            offset = array.ctypes.data - memory.ctypes.data
            return self.restrided(array.shape, array.strides, offset - self.offset)
        if self.is_constant and array.nbytes <= self.buffer.nbytes:
            return View.of(self.buffer.name, array)
        raise NoView

    def restrided(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> "View":
        """Returns a view of other elements of the same buffer, from `skip` bytes further on."""
        moving = tuple(stride * (size > 1) for size, stride in zip(shape, strides, strict=True))
        return View(self.buffer, self.dtype, tuple(shape), moving, self.offset + skip)

    def __getitem__(self, index: tuple[int | slice | range, ...]) -> "View":
        shape, strides, skip = [], [], 0
        for part, size, stride in zip(index, self.shape, self.strides, strict=False):
            if isinstance(part, int):
                skip += part * stride
                continue
            kept = part if isinstance(part, range) else range(size)[part]
            shape.append(len(kept))
            strides.append(stride * kept.step)
            skip += kept.start * stride
        rest = slice(len(index), None)
        return self.restrided([*shape, *self.shape[rest]], [*strides, *self.strides[rest]], skip)

    def reshaped(self, *shape: int) -> "View":
        return self.through(lambda x: x.reshape(shape))

    def broadcast(self, shape: Sequence[int]) -> "View":
        return self.through(lambda x: np.broadcast_to(x, shape))

    def as_bytes(self) -> "View":
        """Returns the view as int8, with one more axis for the bytes of each element."""
        return self.as_type("int8").restrided((*self.shape, self.itemsize), (*self.strides, 1))

    def as_type(self, dtype: str) -> "View":
        """Returns a view of the same bytes, as another type of the same size."""
        return dataclasses.replace(self, dtype=dtype)


class Axis(NamedTuple):
    """Describes an axis along which several views move together, each by its own stride."""

    size: int
    strides: tuple[int, ...]


def shared_axes(views: Sequence[View]) -> list[Axis]:
    """Returns the axes of views that broadcast to the first view's shape."""
    strides = zip(*(view.strides for view in views), strict=True)
    return list(map(Axis, views[0].shape, strides))


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """Returns the fewest axes that cover the same elements, from the last view's outermost in."""
    result: list[Axis] = []
    for axis in sorted((a for a in axes if a.size > 1), key=lambda axis: -axis.strides[-1]):
        if result and result[-1].strides == tuple(axis.size * stride for stride in axis.strides):
            axis = Axis(result.pop().size * axis.size, axis.strides)
        result.append(axis)
    return result
