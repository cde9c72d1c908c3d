"""Writes faulty programs, and random ones whose results do not depend on the warps' order."""

import dataclasses
from typing import NamedTuple

import numpy as np

from tpugen.runtime.device import Device
from tpugen_simt import driver, golden, isa
from tpugen_simt.isa import KINDS, Instruction, Opcode, constant
from tpugen_simt.spec import CODE_BYTES, Cause, SimtConfig, Space

Code = list[Instruction]
_DATA = range(12, 32)  # the registers that hold values; those below have a purpose each
_ID, _OWN_SHARED, _OWN_WINDOW, _TABLE, _POINTER = range(3, 8)
_LOOP_COUNTS = range(8, 12)
_OWN_BYTES = 32  # for each thread, in shared memory, on its stack and in the window
_TABLE_BYTES = 1024  # which all may read
_EDGES = (0, 1, -1, 2, 31, 32, 0x7F, 0x8080_8080, 0x7FFF_FFFF, 0x8000_0000, 0xFFFF, 0x1_0000)


class Program(NamedTuple):
    window: bytes
    code_bytes: int

    @classmethod
    def of(cls, code: Code | bytes, data: bytes = bytes(256)) -> "Program":
        """Threads find the data at `DATA`."""
        text = code if isinstance(code, bytes) else isa.assemble(code)
        return cls(
            text.ljust(CODE_BYTES, b"\0") + data + bytes(-len(data) % 256),
            len(text) + len(text) % 8,
        )


DATA = Space.WINDOW.base + CODE_BYTES


def must_equal_golden(device: Device, config: SimtConfig, program: Program) -> None:
    expected = golden.Machine(config, *program).run()
    window, counters = driver.execute(device, *program)
    np.testing.assert_array_equal(np.frombuffer(window, np.uint8), expected.window)
    counts = dataclasses.asdict(counters)
    assert {name: counts[name] for name in expected.counts} == expected.counts
    assert counters.cycles == sum(
        counts[x] for x in ("issued", "unit_stall", "scoreboard_stall", "other")
    )


def _names(*opcodes: Opcode) -> list[str]:
    return [name for name, kind in KINDS.items() if kind.opcode in opcodes]


class _Author:
    """A thread writes only its own memory, or that which its warp shares, but between barriers."""

    def __init__(self, config: SimtConfig, seed: int) -> None:
        self.config, self.random = config, np.random.default_rng(seed)
        self.pitch = _OWN_BYTES + 4 * self.below(2) * (config.warps < 28)

    def below(self, limit: int) -> int:
        return int(self.random.integers(limit))

    def register(self) -> int:
        return _DATA[self.below(len(_DATA))] if self.below(16) else 0

    def value(self) -> int:
        return _EDGES[self.below(len(_EDGES))] if self.below(3) else self.below(1 << 32)

    def program(self, actions: int) -> Program:
        threads = self.config.threads
        results = _TABLE_BYTES + threads * self.pitch
        code = [
            Instruction("hartid", _ID),
            Instruction("addi", isa.SP, immediate=-_OWN_BYTES),
            Instruction("addi", isa.RA),
        ]
        code += [
            *self.own(_OWN_SHARED, Space.SHARED.base, _ID),
            *self.own(_OWN_WINDOW, DATA + _TABLE_BYTES, _ID),
        ]
        code += constant(_TABLE, DATA)
        for register in _DATA:
            code += [
                *self.table_pointer(_ID),
                Instruction("lw", register, _POINTER, 0, 4 * register),
            ]
        for base in (_OWN_SHARED, isa.SP):
            code += [Instruction("sw", 0, base, _DATA[n], 4 * n) for n in range(_OWN_BYTES // 4)]
        for _ in range(actions):
            code += self.action(0) if self.below(8) else self.exchange()
        code += self.own(_POINTER, DATA + results, _ID, pitch=4 * len(_DATA))
        code += [Instruction("sw", 0, _POINTER, x, 4 * n) for n, x in enumerate(_DATA)]
        code += self.choice([Instruction("ecall")], [Instruction("ecall")])
        words = np.array([self.value() % (1 << 32) for _ in range(_TABLE_BYTES // 4)], "<u4")
        return Program.of(
            code, words.tobytes() + self.random.bytes(threads * (self.pitch + 4 * len(_DATA)))
        )

    def own(self, rd: int, base: int, thread: int, pitch: int = 0) -> Code:
        spare = _LOOP_COUNTS[-1]
        return [
            Instruction("addi", spare, immediate=pitch or self.pitch),
            Instruction("mul", spare, spare, thread),
            *constant(rd, base),
            Instruction("add", rd, rd, spare),
        ]

    def table_pointer(self, index: int) -> Code:
        return [
            Instruction("slli", _POINTER, index, 0, 2),
            Instruction("andi", _POINTER, _POINTER, 0, (1 << 2 + self.below(8)) - 4),
            Instruction("add", _POINTER, _POINTER, _TABLE),
        ]

    def block(self, depth: int) -> Code:
        return [each for _ in range(1 + self.below(3)) for each in self.action(depth + 1)]

    def action(self, depth: int) -> Code:
        match self.below(12 if depth < len(_LOOP_COUNTS) - 1 else 7):
            case 0 | 1 | 2 | 3:
                return self.arithmetic()
            case 4 | 5 | 6:
                return self.access()
            case 7 | 8 | 9:
                return self.choice(self.block(depth), self.block(depth) if self.below(2) else [])
            case 10:
                count, body = _LOOP_COUNTS[depth], self.block(depth)
                body.append(Instruction("addi", count, count, 0, -1))
                again = Instruction("bge", 0, count, 0, -4 * len(body))
                return [Instruction("andi", count, self.register(), 0, 3), *body, again]
        return self.call(_LOOP_COUNTS[depth], self.block(depth))

    def arithmetic(self) -> Code:
        names = _names(Opcode.REGISTER, Opcode.IMMEDIATE, Opcode.LUI, Opcode.AUIPC, Opcode.FENCE)
        name = str(self.random.choice([*names, "dot", "dot", "dot"]))
        immediate = self.value() % 32 if KINDS[name].form == isa.SHIFT else self.value()
        return [Instruction(name, self.register(), self.register(), self.register(), immediate)]

    def access(self) -> Code:
        name = str(self.random.choice(_names(Opcode.LOAD, Opcode.STORE)))
        size = 1 << "bhw".index(name[1])
        base, before = int(self.random.choice([_OWN_SHARED, _OWN_WINDOW, isa.SP, _POINTER])), []
        if base == _POINTER and name[0] == "l" and self.below(2):
            before = self.table_pointer(self.register())
        elif base == _POINTER:  # the lanes go to different spaces
            first, second = self.random.choice([_OWN_SHARED, _OWN_WINDOW, isa.SP], 2).tolist()
            before = self.choice(*([Instruction("addi", _POINTER, x)] for x in (first, second)))
        offset = size * self.below(_OWN_BYTES // size)
        return [*before, Instruction(name, self.register(), base, self.register(), offset)]

    def choice(self, then: Code, otherwise: Code) -> Code:
        then = [*then, *[Instruction("jal", immediate=4 * len(otherwise) + 4)] * bool(otherwise)]
        name = str(self.random.choice(_names(Opcode.BRANCH)))
        return [
            Instruction(name, 0, self.register(), self.register(), 4 * len(then) + 4),
            *then,
            *otherwise,
        ]

    def call(self, saved: int, body: Code) -> Code:
        """The function lies above the place that it returns to."""
        return [
            Instruction("addi", saved, isa.RA),
            Instruction("auipc", isa.RA),
            Instruction("jalr", isa.RA, isa.RA, 0, 16 + self.below(2)),
            Instruction("addi", isa.RA, saved),
            Instruction("jal", immediate=4 * len(body) + 8),
            *body,
            Instruction("jalr", 0, isa.RA),
        ]

    def exchange(self) -> Code:
        """Each thread reads another's memory. Then all of a warp's lanes write one thread's."""
        barrier, other = [Instruction("barrier")], _LOOP_COUNTS[0]
        base = (Space.SHARED.base, DATA + _TABLE_BYTES)[self.below(2)]
        code = self.choice(barrier, barrier)
        code += [
            Instruction("addi", other, immediate=self.config.threads),
            Instruction("remu", other, self.register(), other),
        ]
        code += [
            *self.own(_POINTER, base, other),
            Instruction("lw", self.register(), _POINTER),
            *barrier,
        ]
        code += [
            Instruction("addi", other, immediate=self.config.lanes),
            Instruction("remu", other, _ID, other),
        ]
        code += [Instruction("sub", other, _ID, other), *self.own(_POINTER, base, other)]
        code += [
            Instruction("andi", other, self.register(), 0, 6),
            Instruction("add", _POINTER, _POINTER, other),
        ]
        return [*code, Instruction("sh", 0, _POINTER, self.register()), *barrier]


def random_program(config: SimtConfig, seed: int, actions: int = 30) -> Program:
    """With branches, loops and calls three deep, on values that differ from thread to thread."""
    return _Author(config, seed).program(actions)


def faulty_programs(config: SimtConfig) -> list[tuple[Program, Cause, int]]:
    """Each with its cause and its address. Only the last thread does wrong."""
    window_end = Space.WINDOW.base + len(Program.of([]).window)
    wrongs = [
        (0, Instruction("lw", 9, 8), Cause.WINDOW_RANGE),
        (window_end, Instruction("lb", 9, 8), Cause.WINDOW_RANGE),
        (window_end, Instruction("sb", 0, 8, 8), Cause.WINDOW_RANGE),
        (DATA + 2, Instruction("sw", 0, 8, 8), Cause.MISALIGNED),
        (Space.SHARED.base + 1, Instruction("lh", 9, 8), Cause.MISALIGNED),
        (Space.SHARED.base + config.shared_bytes, Instruction("sb", 0, 8), Cause.SHARED_RANGE),
        (-config.stack_bytes - 1, Instruction("lbu", 9, 8), Cause.STACK_RANGE),
        (Space.STACK.base, Instruction("sw", 0, 8), Cause.STACK_RANGE),
        (CODE_BYTES, Instruction("jalr", 0, 8), Cause.JUMP_RANGE),
        (2, Instruction("jalr", 0, 8), Cause.JUMP_RANGE),
        (0, Instruction("beq", immediate=-64), Cause.JUMP_RANGE),
        *[(0, Instruction("barrier"), Cause.DEADLOCK)] * (config.threads > 1),
    ]

    def by_the_last(value: int, word: bytes) -> Program:
        start = [Instruction("hartid", 8), Instruction("addi", 9, immediate=config.threads - 1)]
        start += [Instruction("beq", 0, 8, 9, 8), Instruction("ecall"), *constant(8, value)]
        # The others have ended by the time that it has counted down.
        start += [
            Instruction("addi", 9, immediate=20),
            Instruction("addi", 9, 9, 0, -1),
            Instruction("bne", 0, 9, 0, -4),
        ]
        return Program.of(isa.assemble(start) + word + isa.assemble([Instruction("ecall")] * 2))

    # Zeros, EBREAK, a compressed one, LD, a shift by 32, and a read of another CSR.
    illegal = (0, 0x0010_0073, 0x4501_4501, 0x0004_3483, 0x0204_1413, 0xC000_2473)
    return [
        *((by_the_last(value, isa.assemble([x])), cause, 36) for value, x, cause in wrongs),
        *(
            (by_the_last(0, x.to_bytes(4, "little")), Cause.ILLEGAL_INSTRUCTION, 36)
            for x in illegal
        ),
        (by_the_last(400, isa.assemble([Instruction("jalr", 0, 8)])), Cause.JUMP_RANGE, 400),
    ]
