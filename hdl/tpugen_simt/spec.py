"""Holds the SIMT core's parameters, its address map, its faults and its counters."""

import dataclasses
import enum
import re
from dataclasses import dataclass

from tpugen.spec import faults, registers
from tpugen.spec.config import KIB, Config
from tpugen.spec.errors import DeviceError, InputError

MAGIC, VERSION = int.from_bytes(b"simt", "big"), 1
DOT_MACS = 4
CODE_BYTES = 16 * KIB
SHARED_ROWS = 256  # words in each bank; the stacks follow them
REGISTER_BANKS = 4
COLLECTORS = 12
DEPTH_BITS = 4  # of a thread's count of calls, which may wrap, as it only decides who goes first
SPACE_BITS = 30
_LIMITS = {"lanes": 64, "warps": 32, "stack_bytes": 4 * KIB}


class Space(enum.IntEnum):
    """Names the top two bits of an address.

    Stacks grow down from zero, and each thread sees its own.
    """

    CODE = 0
    SHARED = 1
    WINDOW = 2
    STACK = 3

    @property
    def base(self) -> int:
        return self << SPACE_BITS


@dataclass(frozen=True)
class SimtConfig:
    """`port_bytes` is the TPU's `host_port_bytes`, and `stack_bytes` is for each thread."""

    lanes: int = 16
    warps: int = 16
    port_bytes: int = 8
    stack_bytes: int = 192

    def __post_init__(self) -> None:
        for name, most in _LIMITS.items():
            if type(value := getattr(self, name)) is not int or not 1 <= value <= most:
                raise InputError(f"a SIMT core's {name} must be from 1 to {most}, not {value!r}")
        if self.stack_bytes % 16:
            raise InputError(f"stack_bytes must be a multiple of 16, not {self.stack_bytes}")
        if self.port_bytes not in (8, 16, 32, 64):
            raise InputError(f"port_bytes must be 8, 16, 32 or 64, not {self.port_bytes!r}")

    @classmethod
    def parse(cls, text: str, port_bytes: int = 8) -> "SimtConfig":
        if not (size := re.fullmatch(r"(\d{1,12})[xX×](\d{1,12})", text.strip())):
            raise InputError(f"a SIMT core is its lanes and warps, such as 16x8, not {text!r}")
        return cls(int(size[1]), int(size[2]), port_bytes)

    @classmethod
    def beside(cls, tpu: Config, warps: int = 16) -> "SimtConfig":
        """With as many multipliers as that TPU's array, and the same port."""
        lanes, spare = divmod(tpu.rows * tpu.cols, DOT_MACS)
        if spare or lanes > _LIMITS["lanes"]:
            raise InputError(
                f"no SIMT core has the {tpu.rows * tpu.cols} multipliers of a {tpu.array} array; "
                f"give one with a multiple of {DOT_MACS}, up to {DOT_MACS * _LIMITS['lanes']}"
            )
        return cls(lanes, warps, tpu.host_port_bytes)

    @property
    def threads(self) -> int:
        return self.lanes * self.warps

    @property
    def banks(self) -> int:
        """Returns the banks of shared memory, each a word wide."""
        return 1 << (self.lanes - 1).bit_length()

    @property
    def shared_bytes(self) -> int:
        return 4 * self.banks * SHARED_ROWS

    @property
    def bank_rows(self) -> int:
        """A lane's stacks lie in its own bank, so that they cause no conflicts."""
        return SHARED_ROWS + (self.stack_bytes // 4 << (self.warps - 1).bit_length())

    @property
    def segment_bytes(self) -> int:
        """The lanes whose addresses lie in one aligned stretch of this size share a burst."""
        return max(4 * self.banks, registers.PROGRAM_ALIGNMENT)

    def __str__(self) -> str:
        return f"{self.lanes}x{self.warps}"


class Cause(enum.IntEnum):
    """Gives the value of FAULT_CAUSE. Those that the TPU has too keep its numbers."""

    NONE = 0
    ILLEGAL_INSTRUCTION = faults.Cause.ILLEGAL_INSTRUCTION
    MISALIGNED = 2
    SHARED_RANGE = 3
    STACK_RANGE = 4
    WINDOW_RANGE = faults.Cause.WINDOW_RANGE
    BUS_ERROR = faults.Cause.BUS_ERROR
    DEADLOCK = faults.Cause.DEADLOCK
    ABORTED = faults.Cause.ABORTED
    UNSUPPORTED_REQUEST = faults.Cause.UNSUPPORTED_REQUEST
    COMPLETION_TIMEOUT = faults.Cause.COMPLETION_TIMEOUT
    JUMP_RANGE = faults.Cause.JUMP_RANGE


_MEANINGS = {
    Cause.ILLEGAL_INSTRUCTION: "an instruction that the core does not have",
    Cause.MISALIGNED: "an address that is no multiple of its access's size",
    Cause.SHARED_RANGE: "an address outside shared memory",
    Cause.STACK_RANGE: "a thread's stack has grown past stack_bytes",
    Cause.DEADLOCK: "a barrier that can never fill, as a thread has ended",
}


class SimtFault(DeviceError):
    """The core stopped with `cause`, at the instruction whose address is `pc`."""

    def __init__(self, cause: Cause, pc: int) -> None:
        super().__init__(cause, pc)
        self.cause, self.pc = cause, pc

    def __str__(self) -> str:
        meaning = _MEANINGS.get(self.cause) or faults.MEANINGS[faults.Cause(self.cause)]
        return f"{self.cause.name} at {self.pc:#x}: {meaning}"


@dataclass(frozen=True)
class Counters:
    """Holds what one run cost. `issued` and the three kinds of stall add up to `cycles`."""

    cycles: int = 0  # from START to the DONE or FAULT event
    issued: int = 0  # instructions, each for a whole warp
    unit_stall: int = 0  # cycles in which every collector was taken
    scoreboard_stall: int = 0  # or else some warp waited for a register
    other: int = 0  # or else for the program, a fetch, a branch, a barrier or the last write
    active_lanes: int = 0  # summed over the instructions
    macs: int = 0  # of dot products
    multiplies: int = 0  # and divisions, of whole words, by lane
    register_conflicts: int = 0  # cycles in which an operand found its bank taken
    bank_conflicts: int = 0  # passes through shared memory, beyond each access's first
    register_read_bytes: int = 0  # of every lane, active or not
    register_write_bytes: int = 0
    shared_bytes: int = 0  # a word for each bank that is read or written, stacks included
    bursts: int = 0  # of loads and stores
    host_read_bytes: int = 0  # the program included
    host_write_bytes: int = 0  # in whole beats


COUNTERS = {
    field.name: registers.counter_halves(field.name, n, "")
    for n, field in enumerate(dataclasses.fields(Counters))
}
PARAMETERS = {
    field.name: registers.Register(f"CONFIG_{field.name.upper()}", 0x80 + 4 * n, "R", "")
    for n, field in enumerate(dataclasses.fields(SimtConfig))
}
