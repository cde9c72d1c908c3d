"""Provides the `rtl` pod: chips of the generated Verilog in one child process, in lock step."""

from collections.abc import Sequence

from tpugen.runtime.device import Memory
from tpugen.spec import registers
from tpugen.spec.config import Config
from tpugen.spec.files import PathLike
from tpugen.spec.topology import Cable, End
from tpugen_cosim.child import Child
from tpugen_cosim.rtl_device import Request, RtlDevice, launch
from tpugen_cosim.sources import AS_GENERATED, Variant


class _Chip(RtlDevice):
    """Drives one chip of a pod. Any call that clocks this chip clocks all the others too."""

    def __init__(self, config: Config, child: Child, number: int) -> None:
        self._child, self._number = child, number
        super().__init__(config)

    def _launch(self, trace: PathLike | None) -> Child:
        return self._child


class RtlFabric:
    def __init__(self, config: Config, count: int, variant: Variant = AS_GENERATED) -> None:
        self._child = launch(config, count, variant)
        self.chips = [_Chip(config, self._child, number) for number in range(count)]

    @property
    def cycles(self) -> int:
        return self._ask(Request.READ_CLOCK)

    def wire(self, cables: Sequence[Cable], pairs: Sequence[tuple[int, int]]) -> None:
        self._ask(Request.UNPLUG)
        for near, far, latency in cables:
            for own, other in ((near, far), (far, near)):
                self._ask(Request.PLUG, *own, other.chip * 256 + other.port, latency)
        for first, second in pairs:
            self._ask(Request.JOIN, first, second, False)
            self._ask(Request.JOIN, second, first, True)

    def grow(self, chip: int, memory: Memory, size: int) -> None:
        self._ask(Request.GROW, chip, memory, size)

    def start(self, chips: Sequence[int], *, warm: bool) -> None:
        command = registers.Command.START | registers.WARM * warm
        for chip in chips:
            self._ask(Request.PREPARE_WRITE, chip, registers.COMMAND.offset, command)
        self.idle(1)

    def wait(self, cycles: int) -> None:
        self._ask(Request.WAIT_FOR_ANY, 0, cycles)

    def idle(self, cycles: int) -> None:
        self._ask(Request.IDLE, 0, cycles)

    def cut(self, end: End, after: int) -> None:
        self._ask(Request.CUT, *end, after)

    def fail(self, chip: int, after: int) -> None:
        self._ask(Request.FAIL, chip, after)

    def set_bit_errors(self, rate: float, seed: int) -> None:
        self._ask(Request.SET_NOISE, 0, round(1 / max(rate, 1e-15)) if rate else 0, seed)

    def close(self) -> None:
        self._child.close()

    def _ask(self, command: Request, chip: int = 0, a: int = 0, b: int = 0, c: int = 0) -> int:
        return self._child.ask(command, chip, a, b, c)
