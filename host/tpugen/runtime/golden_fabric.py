"""The `golden` pod: numpy models that take turns. It counts no cycles."""

from collections.abc import Sequence

from tpugen.runtime.golden_device import GoldenDevice
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.topology import Cable, End


class GoldenFabric:
    def __init__(self, config: Config, count: int) -> None:
        self.chips = [GoldenDevice(config) for _ in range(count)]
        self._cables: Sequence[Cable] = ()
        self._cut: set[End] = set()

    def wire(self, cables: Sequence[Cable]) -> None:
        self._cables = cables
        for chip in self.chips:
            chip.node.neighbours.clear()
        for near, far, _ in cables:
            if self._cut.isdisjoint((near, far)):
                for own, other in ((near, far), (far, near)):
                    self.chips[own.chip].node.neighbours[own.port] = self.chips[other.chip].node

    def start(self, chips: Sequence[int]) -> None:
        for chip in chips:
            self.chips[chip].begin()
        waiting = None
        while waiting != (waiting := [self.chips[chip].advance() for chip in chips]):
            pass

    def wait(self, chips: Sequence[int], cycles: int) -> bool:
        return all(self.chips[chip].wait_for_interrupt() for chip in chips)

    def idle(self, cycles: int) -> None:
        """Nothing here takes time."""

    def cut(self, end: End, after: int) -> None:
        self._cut.add(end)
        self.wire(self._cables)

    def set_bit_errors(self, rate: float, seed: int) -> None:
        raise InputError("the golden pod has no bits on its links; use the rtl pod")

    def close(self) -> None:
        for chip in self.chips:
            chip.close()
