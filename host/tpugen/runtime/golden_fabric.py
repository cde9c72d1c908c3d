"""Defines the `golden` pod, whose chips are numpy models that take turns. It counts no cycles."""

from collections.abc import Sequence

from tpugen.runtime.device import Memory
from tpugen.runtime.golden_device import GoldenDevice
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.topology import Cable, End


class GoldenFabric:
    cycles = 0

    def __init__(self, config: Config, count: int) -> None:
        self.chips = [GoldenDevice(config) for _ in range(count)]
        self._cables: Sequence[Cable] = ()
        self._ports, self._cut = range(config.links), set[End]()

    def wire(self, cables: Sequence[Cable], pairs: Sequence[tuple[int, int]]) -> None:
        self._cables = cables
        self._plug()
        for chip in self.chips:
            chip.memories.join(None)
        for first, second in pairs:
            self.chips[first].memories.join(self.chips[second].memories)

    def grow(self, chip: int, memory: Memory, size: int) -> None:
        self.chips[chip].grow(memory, size)

    def start(self, chips: Sequence[int], *, warm: bool) -> None:
        for chip in chips:
            self.chips[chip].begin(warm=warm)
        waiting = None
        while waiting != (waiting := [self.chips[chip].advance() for chip in chips]):
            pass

    def wait(self, cycles: int) -> None:
        """Returns at once, as nothing on the golden pod takes time."""

    idle = wait

    def cut(self, end: End, after: int) -> None:
        self._cut.add(end)
        self._plug()

    def fail(self, chip: int, after: int) -> None:
        self.chips[chip].has_failed = True
        for port in self._ports:
            self.cut(End(chip, port), after)

    def _plug(self) -> None:
        for chip in self.chips:
            chip.node.neighbours.clear()
        for near, far, _ in self._cables:
            if self._cut.isdisjoint((near, far)):
                for own, other in ((near, far), (far, near)):
                    self.chips[own.chip].node.neighbours[own.port] = self.chips[other.chip].node

    def set_bit_errors(self, rate: float, seed: int) -> None:
        raise InputError("the golden pod has no bits on its links; use the rtl pod")

    def close(self) -> None:
        for chip in self.chips:
            chip.close()
