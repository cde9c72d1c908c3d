"""Schedules an expression into VLIW bundles, and gives its values registers."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

from tpugen.compiler.floats.functions import REDUCTIONS
from tpugen.compiler.floats.kernels import View
from tpugen.compiler.floats.values import Value, constant, special
from tpugen.spec import isa, vector
from tpugen.spec.vector import Access, Logic, Special

_ACCUMULATOR = vector.REGISTERS - 1
_OPERATION_FIELDS = {"add": "subtract", "logic": "logic", "special": "special"}


@dataclass(frozen=True)
class Routine:
    """Its streams are each copy's `views` in turn, and then each copy's target."""

    bundles: list[isa.SetBundle]
    loop: range
    views: list[View]
    copies: int
    registers: int

    def fits(self, spare_bundles: int = 0, spare_registers: int = 0) -> bool:
        return (
            (len(self.views) + 1) * self.copies <= vector.STREAMS
            and len(self.bundles) + spare_bundles <= vector.BUNDLES
            and self.registers + spare_registers < _ACCUMULATOR
        )


def fits(value: Value) -> bool:
    """With room to spare for any conversion or reduction of its result."""
    return compile_value(value, "float32").fits(spare_bundles=6, spare_registers=2)


def compile_value(
    value: Value, dtype: str, reduction: str | None = None, copies: int = 1
) -> Routine:
    """`copies` work on different elements, and each fills the slots that the others leave."""
    value = value.with_loads(_decoded)
    if reduction:
        root = REDUCTIONS[reduction][0](Value("accumulator"), value)
    else:
        root = Value("store", None, (_encoded(value, dtype),))
    parts = [part for _ in range(copies) for part in _distinct(root)]
    loads, stores = ([part for part in parts if part.slot == slot] for slot in ("load", "store"))
    times = _times(parts)
    registers = _registers(times)
    used = max(registers.values(), default=0)
    registers |= {p: _ACCUMULATOR for p in parts if p.slot == "accumulator" or p is parts[-1]}
    program: list[dict[str, int]] = [{} for _ in range(max(times.values()) + 1)]
    for part, time in times.items():
        program[time] |= _fields(part, registers, [*loads, *stores])
    loop = range(bool(reduction), bool(reduction) + len(program))
    if reduction:
        first = {"logic_to": _ACCUMULATOR, "immediate": constant(REDUCTIONS[reduction][1]).detail}
        last = {"access": Access.STORE, "stream": len(loads), "data": _ACCUMULATOR}
        program = [first, *program, last]
    bundles = [isa.SetBundle(index=index, **own) for index, own in enumerate(program)]
    views = [load.detail for load in loads[: len(loads) // copies]]
    return Routine(bundles, loop, views, copies, used)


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
    fields |= {f"{part.slot}_{name}": n for name, n in zip("abc", sources, strict=False)}
    if part.slot in _OPERATION_FIELDS:
        fields[_OPERATION_FIELDS[part.slot]] = part.detail
    return fields | {f"{part.slot}_to": registers[part]}


def _decoded(view: View) -> Value:
    """Registers hold every number as fp32."""
    load, dtype = Value("load", view), view.array.dtype.name
    if dtype == "int32":
        return special(Special.TO_FLOAT, load)
    return load + 128 if dtype == "uint8" else load


def _encoded(value: Value, dtype: str) -> Value:
    if "float" in dtype:
        return value
    if dtype != "uint8" and value.slot == "special" and value.detail == Special.TO_FLOAT:
        return value.operands[0]
    return special(Special.TO_INT, value - 128 if dtype == "uint8" else value)


def _distinct(root: Value) -> list[Value]:
    """Its parts in order, with equal ones merged, and none that needs two immediates."""
    known: dict[tuple, Value] = {}
    twins: dict[Value, Value] = {}

    def merged(slot: str, detail: object, *operands: Value) -> Value:
        key = (slot, detail.identity if isinstance(detail, View) else detail, *operands)
        return known.setdefault(key, Value(slot, detail, operands))

    for part in root.parts():
        operands = [twins[operand] for operand in part.operands]
        immediates = [operand for operand in operands if operand.slot == "constant"]
        moved = {o: merged("logic", Logic.MOVE, o) for o in immediates if o is not immediates[0]}
        twins[part] = merged(part.slot, part.detail, *(moved.get(o, o) for o in operands))
    return twins[root].parts()


def _immediate(part: Value) -> int | None:
    return next((operand.detail for operand in part.operands if operand.slot == "constant"), None)


def _latency(part: Value) -> int:
    return vector.SLOW if part.slot in ("load", "special") else 1


def _times(parts: list[Value]) -> dict[Value, int]:
    """Each in the first bundle that has its operands, its slot and its immediate."""
    times: dict[Value, int] = {}
    taken: set[tuple[int, str]] = set()
    immediates: dict[int, int] = {}
    for part in (part for part in parts if part.slot not in ("constant", "accumulator")):
        slot = "memory" if part.slot in ("load", "store") else part.slot
        ready = max((times[o] + _latency(o) for o in part.operands if o in times), default=0)
        bits = _immediate(part)
        times[part] = time = next(
            time
            for time in itertools.count(ready)
            if (time, slot) not in taken and bits in (None, immediates.get(time, bits))
        )
        taken.add((time, slot))
        if bits is not None:
            immediates[time] = bits
    return times


def _registers(times: dict[Value, int]) -> dict[Value, int]:
    """A register can be written at the end of the bundle that last reads it."""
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
