"""Provides the `soc` device: the C runtime, on the system's CPU, loads and runs every program."""

import enum
from collections.abc import Mapping

import numpy as np

from tpugen.compiler.graph.ir import Array
from tpugen.compiler.image.reader import Image
from tpugen.firmware.support import RUNTIME, arena_bytes, image_of, kernels_of
from tpugen.program import Program
from tpugen.runtime.driver import DeviceTimeout
from tpugen.spec import registers
from tpugen.spec.config import Config
from tpugen.spec.errors import DeviceError, InputError
from tpugen.spec.faults import Cause, DeviceFault
from tpugen.spec.header import c_header
from tpugen.spec.progress import announced
from tpugen.spec.registers import PAGE_BYTES, Counters
from tpugen_cosim.soc.machine import HERE, Machine, firmware, system_folder
from tpugen_cosim.soc.memories import BASE, MEMORIES, in_system


class _Command(enum.IntEnum):
    """Numbers the commands to the firmware, as monitor.c does."""

    OPEN = 0
    READ_REGISTER = 1
    WRITE_REGISTER = 2
    FREE_MEMORY = 3
    LOAD = 4
    FIND_TENSOR = 5
    RUN = 6
    CALL_CYCLES = 7
    COUNTERS = 8
    STATUS_NAME = 9


class SocDevice:
    """Loads and runs programs through the C runtime of a simulated RISC-V system.

    `address` names the system's main memory. `call_cycles` counts the cycles from the call of
    `tpu_run` to its return.
    """

    def __init__(self, config: Config | None, *, address: str = "sdram") -> None:
        self.config = in_system(config or Config(), address)
        self._memory, self.call_cycles = address, 0
        system = system_folder(self.config, address)
        sources = {path.name: path.read_bytes() for path in (*RUNTIME, HERE / "monitor.c")}
        sources["tpu_registers.h"] = c_header(Config()).encode()  # it needs no core's own part
        self._machine = Machine(system, firmware(system, sources))
        self._open()

    def infer(
        self, program: Program, inputs: Mapping[str, Array]
    ) -> tuple[dict[str, Array], Counters]:
        machine = self._machine
        if program is not self._loaded:
            self._load(program)
        for name in program.graph.inputs:
            machine.write(self._homes[name], inputs[name].tobytes())
        self._require_ok(machine.call(_Command.RUN))
        self.call_cycles = machine.call(_Command.CALL_CYCLES)
        counts = machine.read(machine.call(_Command.COUNTERS), 8 * len(registers.COUNTERS))
        made = {
            x.name: np.frombuffer(machine.read(self._homes[x.name], x.nbytes), x.dtype)
            .reshape(x.shape)
            .copy()
            for stage in program.stages
            for x in stage.outputs
        }
        return made, Counters(*np.frombuffer(counts, "<u8").tolist())

    def read_registers(self, offset: int, count: int) -> list[int]:
        return [self._machine.call(_Command.READ_REGISTER, offset + 4 * n) for n in range(count)]

    def write_register(self, offset: int, value: int) -> None:
        self._machine.call(_Command.WRITE_REGISTER, offset, value)

    def reset(self) -> None:
        self._machine.reset()
        self._open()

    def close(self) -> None:
        self._machine.close()

    def _open(self) -> None:
        self._loaded: Program | None = None
        self._require_ok(self._machine.call(_Command.OPEN))

    def _load(self, program: Program) -> None:
        kernels_of(program)
        machine, content = self._machine, image_of(program)
        image, start = Image(content), machine.call(_Command.FREE_MEMORY)
        arena = arena_bytes(image)
        needed, free = len(content) + PAGE_BYTES + arena, BASE + MEMORIES[self._memory].size - start
        if needed > free:
            raise InputError(
                f"the program needs {needed:,} bytes, and the {self._memory} has {free:,} free"
            )
        self._loaded = None
        with announced("Loading the program, which the CPU checks"):
            machine.write(start, content)
            self._require_ok(machine.call(_Command.LOAD, len(content), arena))
        rows = enumerate(image.tensors)
        self._homes = {image.name_of(row): machine.call(_Command.FIND_TENSOR, n) for n, row in rows}
        self._loaded = program

    def _require_ok(self, status: int) -> None:
        if not status:
            return
        self._loaded = None  # as a failure unloads a model that has state
        text = self._machine.read(self._machine.call(_Command.STATUS_NAME, status), 32)
        name = text.partition(b"\0")[0].decode()
        if name == "TPU_FAULT":
            cause, index = self.read_registers(registers.FAULT_CAUSE.offset, 2)
            raise DeviceFault(Cause(cause), index)
        raise (DeviceTimeout if name == "TPU_TIMEOUT" else DeviceError)(
            f"the C runtime returned {name}"
        )
