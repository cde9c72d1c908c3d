"""Holds a stage as a list of kernels, and gives its text form."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from tpugen.compiler.expressions.values import Value
from tpugen.compiler.kernels.contractions import Clamp, Contraction
from tpugen.compiler.kernels.maps import Map
from tpugen.compiler.kernels.views import Buffer, View
from tpugen.compiler.kernels.work import Copy, Exchange, Group, Kernel, Lookup, Loop, Transposition


@dataclass(frozen=True)
class Kernels:
    """Lists a stage's kernels. `exposed` has its inputs and outputs, each a whole buffer."""

    body: list[Kernel]
    exposed: dict[str, View]
    times: dict[Kernel, int | Fraction] = field(default_factory=dict)  # if one stands for others

    def __str__(self) -> str:
        """Lists each buffer with its place, and then each kernel.

        A view is shown as a buffer, a shape and strides.
        """
        printer = _Printer()
        edges = [f"{name!r} is {printer.view(view)}" for name, view in self.exposed.items()]
        kernels = [line for kernel in self.body for line in printer.kernel(kernel)]
        return "\n".join([*edges, "", *printer.buffers(), "", *kernels])


class _Printer:
    def __init__(self) -> None:
        self._numbers: dict[Buffer, int] = {}
        self._placed: set[Buffer] = set()

    def view(self, view: View, *, placed: bool = True) -> str:
        number = self._numbers.setdefault(view.buffer, len(self._numbers))
        self._placed.update([view.buffer] * placed)
        start = f"+{view.offset}" if view.offset else ""
        strides = "" if view.is_run else f" strides {list(view.strides)}"
        return f"%{number}{start} {view.dtype}{list(view.shape)}{strides}"

    def buffers(self) -> Iterator[str]:
        for buffer, number in self._numbers.items():
            place = f"{buffer.space.value} at {buffer.address}"
            place = place if buffer in self._placed else "streamed"
            yield f"%{number} {buffer.name!r}: {buffer.role.value}, {buffer.nbytes} bytes, {place}"

    def kernel(self, kernel: Kernel) -> Iterator[str]:
        yield f"{type(kernel).__name__.lower()} {kernel.name!r}"
        yield from (textwrap.indent(line, "  ") for line in self._lines(kernel))

    def _lines(self, kernel: Kernel) -> Iterator[str]:
        match kernel:
            case Contraction():
                yield from self._contraction(kernel)
            case Map():
                yield from (line for each in kernel.results for line in self._map(each))
            case Transposition():
                yield f"{self.view(kernel.source)} to {self.view(kernel.target)}"
            case Lookup():
                yield f"{kernel.rule.mnemonic} of {self.view(kernel.table)}"
                bag = f", bag {kernel.bag}" if kernel.bag else ""
                yield f"indices {self.view(kernel.indices)}{bag}"
                yield f"rows {self.view(kernel.rows)}"
            case Copy():
                moves = f", moving by {kernel.stride}" * bool(kernel.stride)
                moves += f", offset by {self.view(kernel.offset)}" if kernel.offset else ""
                ends = [self.view(kernel.window) + moves, self.view(kernel.local)]
                yield " to ".join(ends[::-1] if kernel.stores else ends)
            case Exchange():
                views = f"{self.view(kernel.source)} to {self.view(kernel.target)}"
                yield f"{kernel.op} on {kernel.pod}: {views}"
            case Group():
                if isinstance(kernel, Loop) and kernel.count:
                    yield f"count {kernel.count}"
                if isinstance(kernel, Loop) and kernel.value:
                    yield f"while {self.view(kernel.value)}"
                yield from (line for inner in kernel.body for line in self.kernel(inner))

    def _contraction(self, kernel: Contraction) -> Iterator[str]:
        kinds = ", depthwise" * kernel.depthwise + ", maximum" * kernel.maximum
        yield f"source {self.view(kernel.source)}"
        yield f"weights {self.view(kernel.weights, placed=kernel.is_pushed)}"
        yield f"stride {kernel.stride}, padding {kernel.padding} of {kernel.pad}{kinds}"
        if kernel.channels is not None:
            yield f"rescale, {_clamp(kernel.clamp)}" if kernel.target.itemsize == 1 else "bias"
        if kernel.table:
            yield f"table {self.view(kernel.table)}"
        if kernel.residual:
            yield f"add {self.view(kernel.residual.image)}, {_clamp(kernel.residual.clamp)}"
        yield f"target {self.view(kernel.target, placed=not kernel.epilogue)}"
        if kernel.epilogue:
            placed = set(self._placed)
            yield from self.kernel(kernel.epilogue)
            self._placed -= {kernel.target.buffer} - placed

    def _map(self, kernel: Map) -> Iterator[str]:
        names: dict[Value, str] = {}
        for part in kernel.source.value.parts():
            if part.slot == "constant":
                names[part] = f"{part.detail:#x}"
                continue
            names[part] = f"v{sum(name[0] == 'v' for name in names.values())}"
            if part.slot == "load":
                yield f"{names[part]} = {self.view(part.detail)}"
                continue
            function = getattr(part.detail, "name", "subtract" if part.detail else part.slot)
            operands = ", ".join(names[operand] for operand in part.operands)
            yield f"{names[part]} = {function.lower()}({operands})"
        result = names[kernel.source.value]
        result = f"{kernel.reduction} of {result}" if kernel.reduction else result
        yield f"{self.view(kernel.target)} = {result}"


def _clamp(clamp: Clamp) -> str:
    return f"zero point {clamp.zero_point}, clamp {clamp.low} to {clamp.high}"
