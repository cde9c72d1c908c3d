"""Models a program in numpy, an instruction at a time. It knows nothing of cycles."""

import functools
from collections import Counter
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tpugen.spec.registers import PROGRAM_ALIGNMENT
from tpugen_simt import isa, spec
from tpugen_simt.isa import Instruction, Opcode
from tpugen_simt.spec import Cause, SimtConfig, SimtFault, Space

Words = NDArray[np.int64]  # one for each active lane, from 0 to 2³² - 1
_ALL = (1 << 32) - 1
_RUNNING, _WAITING, _ENDED = range(3)


def _signed(x: Words, bits: int = 32) -> Words:
    return x - (x >> bits - 1 << bits)


def _quotient(a: Words, b: Words) -> Words:
    return np.where(b == 0, -1, abs(a) // np.maximum(abs(b), 1) * np.sign(a) * np.sign(b))


_MEANINGS: dict[str, Callable[[Words, Words], Words]] = {
    "add": np.add,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
    "or": np.bitwise_or,
    "and": np.bitwise_and,
    "sll": lambda a, b: a << b % 32,
    "srl": lambda a, b: a >> b % 32,
    "sra": lambda a, b: _signed(a) >> b % 32,
    "slt": lambda a, b: 1 * (_signed(a) < _signed(b)),
    "sltu": lambda a, b: 1 * (a < b),
    "mul": np.multiply,
    "mulh": lambda a, b: _signed(a) * _signed(b) >> 32,
    "mulhsu": lambda a, b: _signed(a) * b >> 32,
    "mulhu": lambda a, b: a * b >> 32,  # it may wrap, and leaves the bits right
    "div": lambda a, b: _quotient(_signed(a), _signed(b)),
    "divu": _quotient,
    "rem": lambda a, b: _signed(a) - _signed(b) * _quotient(_signed(a), _signed(b)),
    "remu": lambda a, b: a - b * _quotient(a, b),
}
_CONDITIONS: dict[str, Callable[[Words, Words], NDArray[np.bool]]] = {
    "beq": np.equal,
    "bne": np.not_equal,
    "blt": lambda a, b: _signed(a) < _signed(b),
    "bge": lambda a, b: _signed(a) >= _signed(b),
    "bltu": np.less,
    "bgeu": np.greater_equal,
}
_decoded = functools.cache(isa.decode)


class Machine:
    """Runs the `code_bytes` at the start of a window. Warps take turns, a barrier at a time.

    `counts` has those of the core's counters that do not depend on timing.
    """

    def __init__(self, config: SimtConfig, window: bytes, code_bytes: int) -> None:
        self.config, self.window = config, np.frombuffer(window, np.uint8).copy()
        self.counts = Counter(host_read_bytes=code_bytes + -code_bytes % PROGRAM_ALIGNMENT)
        self._code = np.frombuffer(window[:code_bytes], "<u4").tolist()
        self._on_chip = np.zeros(4 * config.banks * config.bank_rows, np.uint8)
        self._registers = np.zeros((32, config.threads), np.int64)
        self._pc, self._depth, self._state = np.zeros((3, config.threads), np.int64)
        self._at = 0

    def run(self) -> "Machine":
        warps = np.arange(self.config.threads).reshape(self.config.warps, -1)
        while (self._state == _RUNNING).all():
            for warp in warps:
                while len(running := warp[self._state[warp] == _RUNNING]):
                    # The deepest call goes first, and then the lowest address, until paths meet.
                    first = running[np.lexsort((self._pc[running], -self._depth[running]))[0]]
                    self._step(running[self._pc[running] == self._pc[first]])
            self._state[self._state == _WAITING] = _RUNNING
        return self

    def _require(self, holds: bool | NDArray[np.bool], cause: Cause) -> None:
        if not np.all(holds):
            raise SimtFault(cause, self._at)

    def _step(self, threads: Words) -> None:
        self._at = pc = int(self._pc[threads[0]])
        self._require(pc < 4 * len(self._code), Cause.JUMP_RANGE)
        if (instruction := _decoded(self._code[pc // 4])) is None:
            raise SimtFault(Cause.ILLEGAL_INSTRUCTION, pc)
        self._pc[threads] += 4
        result = self._execute(instruction, threads)
        name, rd, rs1, rs2, _ = instruction
        if rd:
            self._registers[rd, threads] = result & _ALL
        self.counts.update(
            issued=1,
            active_lanes=len(threads),
            macs=spec.DOT_MACS * len(threads) * (name == "dot"),
            multiplies=len(threads) * name.startswith(("mul", "div", "rem")),
            register_read_bytes=4
            * self.config.lanes
            * sum(map(bool, (rs1, rs2, rd * (name == "dot")))),
            register_write_bytes=4 * len(threads) * bool(rd),
        )

    def _execute(self, instruction: Instruction, threads: Words) -> Words | int:
        name, rd, rs1, rs2, immediate = instruction
        a, b, c = (self._registers[number, threads] for number in (rs1, rs2, rd))
        match isa.KINDS[name].opcode:
            case Opcode.REGISTER:
                return _MEANINGS[name](a, b)
            case Opcode.IMMEDIATE:
                return _MEANINGS[name.replace("i", "")](a, np.full_like(a, immediate & _ALL))
            case Opcode.LUI | Opcode.AUIPC:
                return immediate + self._at * (name == "auipc")
            case Opcode.LOAD | Opcode.STORE:
                return self._access(name, threads, a + immediate & _ALL, b)
            case Opcode.BRANCH:
                self._jump(threads[_CONDITIONS[name](a, b)], self._at + immediate)
            case Opcode.JAL | Opcode.JALR:
                self._jump(threads, (self._at if name == "jal" else a) + immediate & _ALL - 1)
                calls = 1 if rd == isa.RA else -(rs1 == isa.RA)
                self._depth[threads] = (self._depth[threads] + calls) % (1 << spec.DEPTH_BITS)
                return self._at + 4
        if name in ("barrier", "ecall"):
            self._state[threads] = _WAITING if name == "barrier" else _ENDED
            self._require(not {_WAITING, _ENDED} <= set(self._state), Cause.DEADLOCK)
        if name == "dot":
            x, y = (each.astype("<u4").view(np.int8).reshape(-1, 4) for each in (a, b))
            return c + (x.astype(np.int64) * y).sum(axis=1)
        return threads

    def _jump(self, threads: Words, target: Words | int) -> None:
        self._pc[threads] = target
        goal = self._pc[threads]
        self._require((goal >= 0) & (goal < spec.CODE_BYTES) & (goal % 4 == 0), Cause.JUMP_RANGE)

    def _access(self, name: str, threads: Words, addresses: Words, data: Words) -> Words:
        size, stores = 1 << "bhw".index(name[1]), name[0] == "s"
        self._require(addresses % size == 0, Cause.MISALIGNED)
        places, is_far = self._places(threads, addresses)
        self._count_banks(places[~is_far] // 4, stores)
        self._count_bursts(places[is_far], stores)
        values = np.zeros_like(places)
        for memory, lanes in ((self._on_chip, ~is_far), (self.window, is_far)):
            elements = memory.view(f"<u{size}")
            if stores:
                elements[places[lanes] // size] = data[lanes]  # the last lane wins
            values[lanes] = elements[places[lanes] // size]
        return values if name.endswith("u") else _signed(values, 8 * size)

    def _places(self, threads: Words, addresses: Words) -> tuple[Words, NDArray[np.bool]]:
        """Each one's offset in its memory, and whether that is the window."""
        config, (space, offset) = self.config, np.divmod(addresses, 1 << spec.SPACE_BITS)
        below = _ALL - addresses
        self._require(space != Space.CODE, Cause.WINDOW_RANGE)
        self._require(offset[space == Space.SHARED] < config.shared_bytes, Cause.SHARED_RANGE)
        self._require(below[space == Space.STACK] < config.stack_bytes, Cause.STACK_RANGE)
        self._require(offset[space == Space.WINDOW] < len(self.window), Cause.WINDOW_RANGE)
        warp, lane = np.divmod(threads, config.lanes)
        row = spec.SHARED_ROWS + below // 4 * config.warps + warp
        in_stack = 4 * (row * config.banks + lane) + addresses % 4
        return np.where(space == Space.STACK, in_stack, offset), space == Space.WINDOW

    def _count_banks(self, words: Words, stores: bool) -> None:
        """Lanes that read one word share a pass. Those that write it do not."""
        words = words if stores else np.unique(words)
        passes = np.bincount(words % self.config.banks).max(initial=1)
        self.counts.update(shared_bytes=4 * len(words), bank_conflicts=int(passes) - 1)

    def _count_bursts(self, places: Words, stores: bool) -> None:
        segments, width = places // self.config.segment_bytes, self.config.port_bytes
        for segment in np.unique(segments):
            beats = int(np.ptp(places[segments == segment] // width)) + 1
            self.counts["host_write_bytes" if stores else "host_read_bytes"] += beats * width
            self.counts["bursts"] += 1
