"""Models a unit's branch to CMEM. The banks count as free, as streams soon follow each other."""

from collections.abc import Sequence

from tpugen.spec import cmem, latencies
from tpugen.spec.config import Config


class ReadBranch:
    """Models reads from CMEM. Like a port, it gives the cycles in which beats are on the bus."""

    def __init__(self, config: Config) -> None:
        self._latency = cmem.latency(bool(config.links)) - latencies.READ_BEAT
        self._was_here, self._settled, self._free = False, 0, 0

    def admit(self, cycle: int, *, is_here: bool) -> int:
        """Returns the cycle in which a request goes on, after any beats the other memory owes."""
        switches, self._was_here = is_here != self._was_here, is_here
        return max(cycle, self._settled * switches, self._free * is_here)

    def read(self, cycle: int, beats: int) -> Sequence[int]:
        self._free = cycle + beats
        return range(cycle + 1 + self._latency, self._free + 1 + self._latency)

    def note(self, answers: Sequence[int]) -> None:
        self._settled = answers[-1] + latencies.READ_BEAT + 1


def write_latency(config: Config) -> int:
    """Returns the latency that a port would need to answer a write as soon as CMEM does.

    It counts from the write's last beat.
    """
    return cmem.latency(bool(config.links)) - latencies.WRITE_ANSWER - 1
