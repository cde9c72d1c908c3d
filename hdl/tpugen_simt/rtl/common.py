"""Holds what the blocks hand to one another, and the small pieces that several are built from."""

import enum
from collections.abc import Iterable
from typing import Any

from amaranth import C, Cat, Module, Mux, Shape, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import data
from amaranth.lib.memory import Memory

from tpugen_hdl.pipeline import named, one_of, select, split
from tpugen_simt.spec import CODE_BYTES, Cause, SimtConfig

PC_BITS = (CODE_BYTES // 4).bit_length()  # in words, and one more, for running off the end
FAULT = data.StructLayout({"cause": Cause, "pc": PC_BITS})


class Unit(enum.IntEnum):
    """Says what an instruction does with its operands a, b and c.

    From BRANCH on, its warp waits.
    """

    ALU = 0
    MULTIPLY = 1
    DIVIDE = 2
    DOT = 3
    LOAD = 4  # from a + b
    STORE = 5  # c, there
    BRANCH = 8  # to c
    JUMP = 9  # to a + b, and its result is c
    BARRIER = 10
    EXIT = 11


OPERATION = data.StructLayout(
    {"unit": Unit, "funct3": 3, "alternate": 1}
)  # SUB for ADD, SRA for SRL


def layout(config: SimtConfig, **members: ShapeLike) -> data.StructLayout:
    """Returns a layout of those members, for the lanes of a warp that are in `mask`."""
    return data.StructLayout({"warp": range(config.warps), "mask": config.lanes} | members)


def each_lane(config: SimtConfig, shape: ShapeLike = 32) -> data.ArrayLayout:
    return data.ArrayLayout(shape, config.lanes)


def register_layout(config: SimtConfig) -> data.StructLayout:
    return data.StructLayout({"warp": range(config.warps), "rd": 5})


def result_layout(config: SimtConfig) -> data.StructLayout:
    """A register's new value may come in parts. The `last` frees it."""
    return layout(config, rd=5, last=1, words=each_lane(config))


def copy(target: Any, source: Any, *but: str) -> list[Any]:
    """Assigns the members that two structs share."""
    shared = (name for name in target.shape().members if name in source.shape().members)
    return [target[name].eq(source[name]) for name in shared if name not in but]


def lowest(bits: Value) -> Value:
    """Clears all but the lowest bit that is set."""
    return Cat(bit & ~bits[:n].any() for n, bit in enumerate(bits))


def number_of(one_hot: Value) -> Value:
    places = range((len(one_hot) - 1).bit_length())
    return Cat(Cat(x for n, x in enumerate(one_hot) if n >> place & 1).any() for place in places)


def only(index: Value, size: int, when: Value | int = 1) -> Value:
    """Returns `size` bits, of which at most that one is set."""
    return Cat(Value.cast(when) << index, C(0, size))[:size]


def ones(bits: Iterable[Value]) -> Value:
    terms = list(bits)
    while len(terms) > 1:
        terms = [*terms[2:], terms[0] + terms[1]]
    return terms[0]


def first_from(m: Module, wanted: Value, start: Value, name: str) -> Signal:
    """Returns one of the bits that are `wanted`: the first from `start`, in a ring."""
    onwards = named(m, wanted & Cat(start <= n for n in range(len(wanted))), f"{name}_onwards")
    return named(m, lowest(named(m, Mux(onwards.any(), onwards, wanted), f"{name}_among")), name)


def in_turn(m: Module, wanted: Value, name: str) -> Signal:
    """Returns one of the bits that are `wanted`, round robin."""
    turn = Signal(range(len(wanted) + 1), name=f"{name}_turn")
    chosen = first_from(m, wanted, turn, name)
    with m.If(wanted.any()):
        m.d.sync += turn.eq(number_of(chosen) + 1)
    return chosen


def report(m: Module, fault: Any, pc: Value, cases: Iterable[tuple[Value, Value | Cause]]) -> None:
    """Puts the first cause whose condition holds in `fault`, a cycle later."""
    for holds, cause in reversed(list(cases)):
        with m.If(holds):
            m.d.sync += [fault.cause.eq(cause), fault.pc.eq(pc)]


def loaded(word: Value, offset: Value, funct3: Value) -> Value:
    """Returns the byte, the half or the whole of a word, as a load of that `funct3` gives it."""
    byte, half = select(offset[:2], split(word, 8)), select(offset[1:2], split(word, 16))
    narrow = [Cat(x, (x[-1] & ~funct3[2]).replicate(32 - len(x))) for x in (byte, half)]
    return select(funct3[:2], [*narrow, word])


def strobe(offset: Value, funct3: Value) -> Value:
    """Returns the bytes of a word that a store writes."""
    return Cat(
        funct3[1] | ((offset[1] == n // 2) & (funct3[0] | (offset[0] == n % 2))) for n in range(4)
    )


def chosen_by(one_hot: Value, choices: Iterable[Any]) -> Value:
    return one_of([(bit, Value.cast(x)) for bit, x in zip(one_hot, choices, strict=True)])


class Table:
    """Holds a small memory that is read without a clock."""

    def __init__(self, m: Module, shape: ShapeLike, depth: int, name: str) -> None:
        self._m, self._shape, self._name = m, shape, name
        m.submodules[name] = self._memory = Memory(shape=Shape.cast(shape), depth=depth, init=[])

    def write(self, index: Value, value: Any, when: Value) -> None:
        port = self._memory.write_port()
        self._m.d.comb += [port.addr.eq(index), port.data.eq(value), port.en.eq(when)]

    def read(self, index: Value) -> Any:
        port = self._memory.read_port(domain="comb")
        entry = Signal(self._shape, name=self._name)
        self._m.d.comb += [port.addr.eq(index), entry.eq(port.data)]
        return entry
