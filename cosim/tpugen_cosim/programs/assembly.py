"""Packs instructions and data into a binary, and finds what the golden model makes of one."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from tpugen.compiler.binary import Binary
from tpugen.runtime.device import Memory
from tpugen.runtime.driver import Driver
from tpugen.runtime.golden_device import GoldenDevice
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.encoding import assemble
from tpugen.spec.registers import PROGRAM_ALIGNMENT, Counters

_UNTIMED_COUNTERS = ("macs", "host_read_bytes", "host_write_bytes", "weight_bytes", "vector_active")


def binary_of(
    instructions: Sequence[isa.Instruction], config: Config, data: bytes = b"", weights: bytes = b""
) -> Binary:
    """`data` opens the DMA window."""
    return Binary(
        code=assemble(instructions, config),
        code_offset=len(data) + -len(data) % PROGRAM_ALIGNMENT,
        instructions=len(instructions),
        constants=data,
        weights=weights,
    )


@dataclass(frozen=True)
class Outcome:
    """All that a run leaves behind, and that does not depend on timing."""

    counters: dict[str, int]
    window: bytes

    @classmethod
    def of(cls, counters: Counters, window: bytes) -> "Outcome":
        return cls({name: getattr(counters, name) for name in _UNTIMED_COUNTERS}, window)


def outcome(driver: Driver, binary: Binary) -> Outcome:
    fresh = dataclasses.replace(binary)  # so that its data is uploaded again
    counters = driver.execute(fresh)
    return Outcome.of(counters, driver.device.read_memory(Memory.HOST, 0, binary.window_bytes))


def golden_outcome(binary: Binary, config: Config) -> Outcome:
    return outcome(Driver(GoldenDevice(config)), binary)
