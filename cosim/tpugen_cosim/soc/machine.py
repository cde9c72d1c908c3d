"""Builds the system and firmware for it, and runs the two in a child process."""

import enum
import importlib.util
import json
import sys
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path

from tpugen.spec.config import Config
from tpugen.spec.errors import DeviceError, ToolError
from tpugen.spec.progress import announced
from tpugen.spec.signals import run_command
from tpugen_cosim.cache import cached, digest
from tpugen_cosim.child import Child
from tpugen_cosim.cross import memory_image
from tpugen_cosim.native import LITEX_WAIVERS, simulator
from tpugen_cosim.soc.memories import CPU_RAM
from tpugen_cosim.sources import GENERATOR

HERE = Path(__file__).parent
_PACKAGES = ("litex", "litedram", "migen", "pythondata_cpu_vexriscv", "ziglang")
_CRASHED = 0xDEAD  # in the upper half of an answer, as board.c has it
_CHUNK_CYCLES = 200_000


class _Request(enum.IntEnum):
    """Numbers the requests to the simulator, as harness.cpp does."""

    RESET = 0
    START = 1
    WRITE = 2
    READ = 3
    REQUEST = 4
    WAIT = 5


def _versions() -> list[str]:
    if not all(map(importlib.util.find_spec, _PACKAGES)):
        raise ToolError("the RISC-V system needs LiteX and a C compiler: install tpugen[soc]")
    return [metadata.version(package) for package in _PACKAGES]


def system_folder(config: Config | None, memory: str) -> Path:
    sources = ((HERE / name).read_bytes() for name in ("system.py", "memories.py"))
    shape = json.dumps(
        config and config.core | {"clock_mhz": config.clock_mhz, "bus_bits": config.bus_bits}
    )
    key = digest(GENERATOR, *_versions(), *sources, shape, memory)

    def write(folder: Path) -> None:
        with announced(f"Generating the RISC-V system with {memory}"):
            run_command(
                "LiteX", [sys.executable, "-m", f"{__package__}.system", memory, shape], folder
            )

    return cached(f"soc/{key}", write)


def firmware(system: Path, sources: Mapping[str, bytes], flags: Iterable[str] = ()) -> bytes:
    """Returns the memory image of those C files and headers, one of which must define `serve`."""
    own = (system / "system.h", *(HERE / name for name in ("board.h", "board.c", "link.ld")))
    files = {path.name: path.read_bytes() for path in own} | dict(sources)
    return memory_image("the firmware", files, tuple(flags))


class Machine:
    """Runs a system in a child process. The firmware answers each `call`."""

    def __init__(self, system: Path, image: bytes) -> None:
        verilog = sorted(system.glob("*.v"))
        harness = HERE / "harness.cpp"
        self._child = Child(simulator("RISC-V system's", verilog, harness, *LITEX_WAIVERS))
        self._image = image
        self.reset()

    def reset(self) -> None:
        self._calls = 0
        self._child.ask(_Request.RESET, 0, 0, 0)
        self.write(CPU_RAM.start, self._image)
        self._child.ask(_Request.START, 0, 0, 0)

    def write(self, address: int, data: bytes) -> None:
        """Writes data to memory in whole words, so up to three zero bytes may follow it."""
        data += bytes(-len(data) % 4)
        self._child.ask(_Request.WRITE, address, len(data) // 4, 0, data=data)

    def read(self, address: int, size: int) -> bytes:
        skipped = address % 4
        words = -(-(skipped + size) // 4)
        self._child.ask(_Request.READ, address - skipped, words, 0)
        return self._child.receive(4 * words)[skipped:][:size]

    def call(self, command: int, first: int = 0, second: int = 0) -> int:
        self._calls = self._calls % 0xFFFF + 1
        self._child.ask(_Request.REQUEST, self._calls << 8 | command, first, second)
        while not (reply := self._child.ask(_Request.WAIT, _CHUNK_CYCLES, 0, 0)) & 1:
            pass
        if reply >> 1 >> 16 == _CRASHED:
            raise DeviceError(f"the firmware crashed, with the trap {reply >> 1 & 0xFFFF}")
        return reply >> 1

    def close(self) -> None:
        self._child.close()
