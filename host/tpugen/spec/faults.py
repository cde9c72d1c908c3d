"""Lists the reasons why the core may stop before its HALT."""

import enum

from tpugen.spec.errors import DeviceError


class Cause(enum.IntEnum):
    """Says why a run stopped. It is the value of the FAULT_CAUSE register."""

    NONE = 0
    ILLEGAL_INSTRUCTION = 1
    NO_HALT = 2
    BUFFER_RANGE = 3
    ACCUMULATOR_RANGE = 4
    WINDOW_RANGE = 5
    WEIGHT_RANGE = 6
    BUS_ERROR = 7
    DEADLOCK = 8
    ABORTED = 9
    UNSUPPORTED_REQUEST = 10
    COMPLETION_TIMEOUT = 11
    INDEX_RANGE = 12
    JUMP_RANGE = 13
    WRONG_CONFIGURATION = 14


MEANINGS = {
    Cause.NONE: "no fault",
    Cause.ILLEGAL_INSTRUCTION: "an unknown opcode, a field out of range or a reserved bit set",
    Cause.NO_HALT: "the program ended without a HALT",
    Cause.BUFFER_RANGE: "an address outside the unified buffer",
    Cause.ACCUMULATOR_RANGE: "more rows than an accumulator bank, or the SparseCore, holds",
    Cause.WINDOW_RANGE: "a host address outside the DMA window",
    Cause.WEIGHT_RANGE: "a row outside the weight memory that was granted",
    Cause.BUS_ERROR: "a memory answered with an error",
    Cause.DEADLOCK: "a wait for a token, weights or an accumulator chunk that never comes",
    Cause.ABORTED: "the host stopped the program",
    Cause.UNSUPPORTED_REQUEST: "the host refused a read, as nothing is mapped at its address",
    Cause.COMPLETION_TIMEOUT: "the host did not answer a read in time",
    Cause.INDEX_RANGE: "an index outside its table",
    Cause.JUMP_RANGE: "a jump to a word outside the program",
    Cause.WRONG_CONFIGURATION: "the program was compiled for another core, or instruction set",
}


class DeviceFault(DeviceError):
    """The core stopped with `cause`, after it had dispatched `index` instructions.

    Without jumps, that is the number of the instruction at fault. In a pod, `chip` is its rank.
    """

    def __init__(self, cause: Cause, index: int, chip: int | None = None) -> None:
        super().__init__(cause, index, chip)
        self.cause, self.index, self.chip = cause, index, chip

    def __str__(self) -> str:
        place = "" if self.chip is None else f" of chip {self.chip}"
        return f"{self.cause.name} at instruction {self.index}{place}: {MEANINGS[self.cause]}"
