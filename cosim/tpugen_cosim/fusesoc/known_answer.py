"""Works out what a testbench loads, and what the golden model says the core must then write."""

from dataclasses import dataclass

from tpugen.compiler.image.binary import Binary
from tpugen.compiler.image.entries import spread
from tpugen.compiler.image.stage import DeviceStage
from tpugen.program import Program
from tpugen.runtime.chip import Chip, Value
from tpugen.runtime.device import Memory
from tpugen.runtime.golden_device import GoldenDevice
from tpugen.runtime.random_inputs import random_inputs
from tpugen.spec.errors import InputError
from tpugen.spec.registers import whole_pages
from tpugen.timing import simulate

MOST_BYTES = 1 << 24


@dataclass(frozen=True)
class KnownAnswer:
    """Holds a program, the memory that it starts from, and the bytes that it must write.

    `memory` has the DMA window, and the weights from the next page on. `expected` is the bytes at
    `outputs` in the window, one range after another.
    """

    binary: Binary
    memory: bytes
    weights_at: int
    outputs: list[range]
    expected: bytes
    cycles: int

    @classmethod
    def of(cls, program: Program) -> "KnownAnswer":
        """Returns the test of the program's first device stage, on seeded random inputs."""
        stage = next((each for each in program.stages if isinstance(each, DeviceStage)), None)
        if stage is None:
            raise InputError("the model leaves nothing to the device, so it would test nothing")
        binary, config = stage.binary, program.config
        weights_at = whole_pages(binary.window_bytes)
        if weights_at + len(binary.weights) // config.cols * config.weight_pitch > MOST_BYTES:
            raise InputError(f"a testbench holds up to {MOST_BYTES:,} bytes; give a smaller model")
        chip = Chip(device := GoldenDevice(config))
        inputs = random_inputs(program.graph, stage.inputs)
        chip.prepare(stage, {name: Value(x) for name, x in inputs.items()}, ())
        window = device.read_memory(Memory.HOST, 0, binary.window_bytes).ljust(weights_at, b"\0")
        rows = device.read_memory(Memory.WEIGHTS, 0, len(binary.weights))
        memory = window + spread(rows, config.cols, config.weight_pitch)
        chip.execute(binary)
        places = (
            (binary.offsets[x.name], x.nbytes) for x in stage.outputs if x.name in binary.offsets
        )
        outputs = [range(start, start + size) for start, size in places]
        expected = b"".join(device.read_memory(Memory.HOST, x.start, len(x)) for x in outputs)
        if not expected:
            raise InputError("the model gives the host no result, so it would test nothing")
        memory = memory.ljust(whole_pages(len(memory)), b"\0")
        return cls(
            binary,
            memory,
            weights_at,
            outputs,
            expected,
            simulate(binary.code, config).counters.cycles,
        )
