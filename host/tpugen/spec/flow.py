"""Follows the order in which a program's instructions run, which its scalars and jumps decide."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from tpugen.spec import depths, isa
from tpugen.spec.config import Config
from tpugen.spec.encoding import decode_at
from tpugen.spec.faults import Cause, DeviceFault

SCALAR_VALUES = 1 << 8 * isa.SCALAR_BYTES


class Flow:
    """Yields each instruction as the sequencer dispatches it, up to the HALT, or faults.

    A transfer has its offset added in. `load` gives the int32 at a byte of the buffer, once the
    LOAD_SCALAR has been yielded.
    """

    def __init__(self, code: bytes, config: Config, load: Callable[[int], int]) -> None:
        self._code, self._config, self._load = code, config, load
        self.words = len(code) // isa.WORD_BYTES
        self.entry = 0  # the word that the last jump went to
        self.scalars = [0] * isa.SCALARS
        self.word = 0  # where the instruction in hand starts
        self.dispatched = 0  # instructions before it

    def __iter__(self) -> Iterator[isa.Instruction]:
        decoded: dict[int, tuple[isa.Instruction, int]] = {}
        while True:
            if self.word not in decoded:
                decoded[self.word] = decode_at(self._code, self.word, self._config, self.dispatched)
            op, words = decoded[self.word]
            if isinstance(op, isa.Transfer) and op.offset:
                op = replace(op, host=(op.host + self.scalars[op.offset]) % SCALAR_VALUES)
            yield op
            if isinstance(op, isa.Halt):
                return
            if isinstance(op, isa.Jump) and self.takes(op):
                self.word = self.entry = self.word + op.words
                if not 0 <= self.word < self.words:
                    raise DeviceFault(Cause.JUMP_RANGE, self.dispatched)
            else:
                self.word += words
            self._execute(op)
            self.dispatched += 1

    def fetch_ended_by(self, op: isa.Instruction) -> range | None:
        """Returns the words fetched since `entry` if `op` is a HALT or a taken jump, else None."""
        if not (isinstance(op, isa.Halt) or (isinstance(op, isa.Jump) and self.takes(op))):
            return None
        burst, ahead = depths.FETCH_BURST, self.word + 1 + depths.FETCH_WORDS
        return range(self.entry - self.entry % burst, min(ahead - ahead % burst, self.words))

    def takes(self, op: isa.Jump) -> bool:
        """Returns whether `op`, the instruction in hand, will jump."""
        value = self.scalars[op.scalar]
        return value == 0 if isinstance(op, isa.Branch) else value != 1

    def _execute(self, op: isa.Instruction) -> None:
        match op:
            case isa.SetScalar():
                self._set(op.to, self.scalars[op.base] + op.value)
            case isa.LoadScalar():
                self._set(op.to, self._load(op.address))
            case isa.Loop():
                self._set(op.scalar, self.scalars[op.scalar] - 1)

    def _set(self, scalar: int, value: int) -> None:
        if scalar:
            self.scalars[scalar] = value % SCALAR_VALUES


def fetched_bytes(words: range, config: Config) -> int:
    """Returns the bytes that are read to fetch `words`, rounded up to whole beats."""
    size = len(words) * isa.WORD_BYTES
    return size + -size % config.host_port_bytes
