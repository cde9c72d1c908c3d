"""Schedules an expression into VLIW bundles, and gives its values registers."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tpugen.compiler.expressions import Reduction
from tpugen.compiler.expressions.storage import decoded, encoded
from tpugen.compiler.expressions.values import Value
from tpugen.compiler.kernels.maps import Map
from tpugen.compiler.kernels.views import View
from tpugen.spec import isa, vector
from tpugen.spec.vector import Access, Logic

_ACCUMULATOR = vector.REGISTERS - 1
_SPARE_REGISTERS = 2
_OPERATION_FIELDS = {"add": "subtract", "logic": "logic", "special": "special"}
_OPERAND_FIELDS = {
    "add": ("add_a", "add_b"),
    "multiply": ("multiply_a", "multiply_b"),
    "logic": ("logic_a", "logic_b", "logic_c"),
    "table": ("logic_a",),
    "special": ("special_a", "logic_c"),
}


@dataclass(frozen=True)
class Routine:
    """Holds the bundles that compute a map, and counts what they need of the vector unit.

    Its streams are each copy's `views` in turn, and then each copy's targets.
    """

    bundles: list[isa.SetBundle]
    loop: range
    views: list[View]
    targets: int  # of all the copies
    registers: int
    streams: int
    tables: int

    def fits(self, spare_bundles: int = 0, spare_registers: int = 0) -> bool:
        return (
            self.streams <= vector.STREAMS
            and self.tables <= 1
            and len(self.bundles) + spare_bundles <= vector.BUNDLES
            and self.registers + spare_registers < _ACCUMULATOR
        )


def fits(value: Value) -> bool:
    """Returns whether one routine can compute `value`, and any conversion or reduction of it."""
    routine = compile_values([(value, "float32")])
    return routine.fits(spare_bundles=6, spare_registers=_SPARE_REGISTERS)


def compile_map(kernel: Map, copies: int = 1) -> Routine:
    results = [(each.source.value, each.target.dtype) for each in kernel.results]
    return compile_values(results, kernel.reduction, copies)


def compile_values(
    results: Sequence[tuple[Value, str]], reduction: Reduction | None = None, copies: int = 1
) -> Routine:
    """Returns the routine that computes each of `results`, and stores it in its type.

    Several `copies` work on different elements, and each fills the slots that the others leave.
    """
    every = Value("all", None, tuple(value for value, _ in results)).parts()
    loads: dict[View, int] = {}
    numbers = {part: number for number, part in enumerate(every)}

    def outlined(part: Value) -> tuple:
        if part.slot == "load":
            return loads.setdefault(part.detail, len(loads)), part.detail.dtype
        return part.slot, part.detail, *map(numbers.__getitem__, part.operands)

    known = _known(tuple(map(outlined, every)), tuple(d for _, d in results), reduction, copies)
    if not known:
        routine = _compiled(results, reduction, copies)
        known.append((dataclasses.replace(routine, views=[]), [loads[v] for v in routine.views]))
    (routine, order), views = known[0], list(loads)
    return dataclasses.replace(routine, views=[views[number] for number in order])


@functools.lru_cache(maxsize=4096)
def _known(*outline: object) -> list[tuple[Routine, list[int]]]:
    """Returns a list in which to keep the routine of this outline, with its order of loads.

    That saves work, as many tiles differ only in their views.
    """
    return []


def _compiled(
    results: Sequence[tuple[Value, str]], reduction: Reduction | None, copies: int
) -> Routine:
    roots = []
    for number, (value, dtype) in enumerate(results):
        value = value.with_loads(lambda view: decoded(Value("load", view), view.dtype))
        if reduction:
            roots.append(reduction.combine(dtype, Value("accumulator"), value))
        else:
            roots.append(Value("store", number, (encoded(value, dtype),)))
    parts = [part for _ in range(copies) for part in _distinct(roots)]
    loads, stores = ([part for part in parts if part.slot == slot] for slot in ("load", "store"))
    times, registers = _schedule(parts)
    used = max(registers.values(), default=0)
    registers |= {p: _ACCUMULATOR for p in parts if p.slot == "accumulator" or p is parts[-1]}
    program: list[dict[str, int]] = [{} for _ in range(max(times.values()) + 1)]
    for part, time in times.items():
        program[time] |= _fields(part, registers, [*loads, *stores])
    loop = range(bool(reduction), bool(reduction) + len(program))
    if reduction:
        first = {"logic_to": _ACCUMULATOR, "immediate": reduction.start(dtype).detail}
        last = {"access": Access.STORE, "stream": len(loads), "data": _ACCUMULATOR}
        program = [first, *program, last]
    bundles = [isa.SetBundle(index=index, **own) for index, own in enumerate(program)]
    views, targets = [load.detail for load in loads[: len(loads) // copies]], copies * len(roots)
    tables = {part.detail for part in parts if part.slot == "table"}
    return Routine(bundles, loop, views, targets, used, len(loads) + targets, len(tables))


def _fields(part: Value, registers: dict[Value, int], streams: list[Value]) -> dict[str, int]:
    sources = [registers.get(operand, vector.IMMEDIATE) for operand in part.operands]
    fields = {} if (bits := _immediate(part)) is None else {"immediate": bits}
    if part.slot in ("load", "store"):
        data = sources[0] if sources else registers[part]
        return fields | {
            "access": Access[part.slot.upper()],
            "stream": streams.index(part),
            "data": data,
        }
    fields |= zip(_OPERAND_FIELDS[part.slot], sources, strict=False)
    if part.slot == "table":
        return fields | {"logic": Logic.LOOK_UP, "logic_to": registers[part]}
    if part.slot in _OPERATION_FIELDS:
        fields[_OPERATION_FIELDS[part.slot]] = part.detail
    return fields | {f"{part.slot}_to": registers[part]}


def _distinct(roots: Sequence[Value]) -> list[Value]:
    """Returns the parts of `roots` in order, with equal parts merged.

    No part needs two immediates, as any further constant is first moved to a register.
    """
    known: dict[tuple, Value] = {}
    twins: dict[Value, Value] = {}

    def merged(slot: str, detail: object, *operands: Value) -> Value:
        return known.setdefault((slot, detail, *operands), Value(slot, detail, operands))

    for part in Value("all", None, tuple(roots)).parts()[:-1]:
        operands = [twins[operand] for operand in part.operands]
        immediates = [operand for operand in operands if operand.slot == "constant"]
        moved = {o: merged("logic", Logic.MOVE, o) for o in immediates if o is not immediates[0]}
        twins[part] = merged(part.slot, part.detail, *(moved.get(o, o) for o in operands))
    return Value("all", None, tuple(twins[root] for root in roots)).parts()[:-1]


def _immediate(part: Value) -> int | None:
    return next((operand.detail for operand in part.operands if operand.slot == "constant"), None)


def _latency(part: Value) -> int:
    return vector.SLOW if part.slot in ("load", "special") else 1


def _schedule(parts: list[Value]) -> tuple[dict[Value, int], dict[Value, int]]:
    """Returns the time and the register of each part.

    The longest chains go first, unless that takes too many registers.
    """
    parts = [part for part in parts if part.slot not in ("constant", "accumulator")]
    depths: dict[Value, int] = {}
    for part in parts:
        depths[part] = max((depths.get(o, -1) + _latency(o) for o in part.operands), default=0)
    for order in (sorted(parts, key=depths.__getitem__), parts):
        registers = _registers(times := _times(order))
        if max(registers.values(), default=0) + _SPARE_REGISTERS < _ACCUMULATOR:
            break
    return times, registers


def _times(parts: list[Value]) -> dict[Value, int]:
    """Puts each part in the latest bundle that has room for its fields and its immediate.

    The parts are placed from the last back, as what is made late holds no register for long.
    """
    ahead: dict[Value, int] = defaultdict(int)  # of the last bundle
    taken: dict[int, set[str]] = defaultdict(set)
    immediates: dict[int, int] = {}
    for part in reversed(parts):
        fields = _OPERAND_FIELDS.get(part.slot, ["data"])[: len(part.operands) or 1]
        bits = _immediate(part)
        ahead[part] = time = next(
            time
            for time in itertools.count(ahead[part])
            if taken[time].isdisjoint(fields) and bits in (None, immediates.get(time, bits))
        )
        taken[time].update(fields)
        if bits is not None:
            immediates[time] = bits
        for operand in part.operands:
            ahead[operand] = max(ahead[operand], time + _latency(operand))
    return {part: max(taken) - ahead[part] for part in parts}


def _registers(times: dict[Value, int]) -> dict[Value, int]:
    """Gives each result a register.

    A register can be written at the end of the bundle that last reads it.
    """
    last_reads: dict[Value, int] = defaultdict(int)
    for part, time in times.items():
        for operand in part.operands:
            last_reads[operand] = max(last_reads[operand], time)
    free_from: dict[int, int] = defaultdict(int)
    registers = {}
    results = (part for part in times if part in last_reads)
    for part in sorted(results, key=lambda part: times[part] + _latency(part)):
        written = times[part] + _latency(part) - 1
        registers[part] = next(n for n in itertools.count(1) if free_from[n] <= written)
        free_from[registers[part]] = last_reads[part]
    return registers
