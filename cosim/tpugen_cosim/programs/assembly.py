"""Packs instructions and data into a binary, and finds what the golden model makes of one."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from tpugen.compiler.image.binary import Binary
from tpugen.runtime.device import Device, Memory
from tpugen.runtime.driver import Driver
from tpugen.runtime.golden_device import GoldenDevice
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.encoding import assemble
from tpugen.spec.registers import PROGRAM_ALIGNMENT, Counters

_UNTIMED_COUNTERS = (
    "macs",
    "host_read_bytes",
    "host_write_bytes",
    "weight_bytes",
    "vector_active",
    "rows_fetched",
    "weight_write_bytes",
    "sent_bytes",
    "cmem_read_bytes",
    "cmem_write_bytes",
)


def binary_of(
    instructions: Sequence[isa.Instruction], config: Config, data: bytes = b"", weights: bytes = b""
) -> Binary:
    """Returns a binary of those instructions, with `data` at the start of the DMA window."""
    return Binary(
        code=assemble(instructions, config),
        code_offset=len(data) + -len(data) % PROGRAM_ALIGNMENT,
        instructions=len(instructions),
        constants=data,
        weights=weights,
    )


@dataclass(frozen=True)
class Outcome:
    """Holds everything that a run leaves behind and that does not depend on timing."""

    counters: dict[str, int]
    window: bytes
    weights: bytes  # if it wrote any

    @classmethod
    def of(
        cls, counters: Counters, device: Device, binary: Binary, window: int = 0, weights: int = 0
    ) -> "Outcome":
        written = len(binary.weights) * bool(counters.weight_write_bytes)
        return cls(
            {name: getattr(counters, name) for name in _UNTIMED_COUNTERS},
            device.read_memory(Memory.HOST, window, binary.window_bytes),
            device.read_memory(Memory.WEIGHTS, weights, written),
        )


def outcome(driver: Driver, binary: Binary) -> Outcome:
    fresh = dataclasses.replace(binary)  # so that its data is uploaded again
    return Outcome.of(driver.execute(fresh), driver.device, binary)


def golden_outcome(binary: Binary, config: Config) -> Outcome:
    return outcome(Driver(GoldenDevice(config)), binary)
