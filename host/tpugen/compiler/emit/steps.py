"""Defines steps, which are listed in an order that is right if they run one at a time."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tpugen.compiler.kernels import View
from tpugen.compiler.plan.sampling import Times
from tpugen.spec import isa
from tpugen.spec.disassembly import disassemble


@dataclass(frozen=True)
class Region:
    """Describes `planes` × `rows` runs of `length` bytes, in the host's window or in the buffer."""

    on_host: bool
    start: int
    length: int
    rows: int = 1
    row_stride: int = 0
    planes: int = 1
    plane_stride: int = 0

    @property
    def nbytes(self) -> int:
        return self.planes * self.rows * self.length

    @property
    def stop(self) -> int:
        last_row = (self.planes - 1) * self.plane_stride + (self.rows - 1) * self.row_stride
        return self.start + last_row + self.length

    def __str__(self) -> str:
        loops = ((self.rows, self.row_stride), (self.planes, self.plane_stride))
        repeats = "".join(f" × {count} every {stride}" for count, stride in loops if count > 1)
        return f"{'host' if self.on_host else 'buffer'} {self.start}+{self.length}{repeats}"


def regions(view: View) -> Iterator[Region]:
    """Yields regions that cover a view's elements, in its own order. No stride may be negative."""
    length, loops = view.itemsize, list[tuple[int, int]]()
    for count, stride in zip(view.shape[::-1], view.strides[::-1], strict=True):
        if not loops and stride == length:
            length *= count
        elif loops and stride == math.prod(loops[-1]):
            loops[-1] = (count * loops[-1][0], loops[-1][1])
        elif count > 1:
            loops.append((count, stride))
    rows, planes = [*loops, (1, 0), (1, 0)][:2]
    others = ([n * stride for n in range(count)] for count, stride in loops[:1:-1])
    for skips in itertools.product(*others):
        yield Region(view.on_host, view.start + sum(skips), length, *rows, *planes)


def span(view: View) -> Region:
    """Returns the region from a view's lowest byte to its highest."""
    reaches = [stride * (size - 1) for size, stride in zip(view.shape, view.strides, strict=True)]
    lowest = view.start + sum(reach for reach in reaches if reach < 0)
    return Region(view.on_host, lowest, sum(map(abs, reaches)) + view.itemsize)


@dataclass(frozen=True)
class Step:
    """Holds an instruction without tokens, and the bytes that it depends on and changes."""

    instruction: isa.Instruction
    reads: tuple[Region, ...] = ()
    writes: tuple[Region, ...] = ()
    times: Times = 1  # that it stands for, in a sketch
    start: float | None = None  # roughly, in cycles from its kernel's, if that has a timetable

    def __str__(self) -> str:
        uses = [*(f"reads {r}" for r in self.reads), *(f"writes {r}" for r in self.writes)]
        return "\n    ".join([disassemble(self.instruction), *uses])


def repeated(steps: Iterable[Step], times: Times) -> Iterable[Step]:
    if times == 1:
        return steps
    return (Step(step.instruction, step.reads, step.writes, step.times * times) for step in steps)


@dataclass(frozen=True)
class Steps:
    """Holds a stage's steps. `labels` says where the steps that make each tensor start."""

    steps: list[Step]
    labels: tuple[tuple[int, str], ...]

    def __str__(self) -> str:
        heads = {number: f"; {name!r}\n" for number, name in self.labels}
        return "\n".join(f"{heads.get(n, '')}{step}" for n, step in enumerate(self.steps))
