"""Tracks which chip has each rank and how the chips are wired, and routes round what has died."""

from collections.abc import Collection

from tpugen.runtime.device import Fabric
from tpugen.runtime.pods.member import Member
from tpugen.spec import latencies, registers, routing
from tpugen.spec.config import Config, require_match
from tpugen.spec.errors import DeviceError, InputError
from tpugen.spec.registers import Register
from tpugen.spec.topology import Cable, End, Topology

_LISTENING_CYCLES = 2 * 64  # two of the longest frames


class Switch:
    """Wires a pod's chips and loads their routes.

    `dead` has the near end of each cable that the routes avoid.
    """

    def __init__(self, fabric: Fabric, topology: Topology, config: Config) -> None:
        self.topology, self.config, self.fabric = topology, config, fabric
        members = [Member(fabric, number) for number in range(len(fabric.chips))]
        for member in members:
            require_match(config, member.config)
        self.members, self._spares = members[: topology.chips], members[topology.chips :]
        self._cables = topology.cables(config)
        self.dead: set[End] = set()
        self.is_sound = False  # whether the tables are loaded, and no stray packet is about
        self._tables: list[routing.Table] = []

    @property
    def wiring(self) -> list[Cable]:
        return [Cable(self.built(near), self.built(far), n) for near, far, n in self._cables]

    def built(self, end: End) -> End:
        return End(self.members[end.chip].number, end.port)

    def require_spare(self) -> None:
        if not self._spares:
            raise InputError("the pod has no spare chip left; open it with more spares")

    def replace(self, rank: int) -> None:
        self.members[rank], self.is_sound = self._spares.pop(0), False
        self.members[rank].rank = rank

    def silent_links(self) -> set[End]:
        """Returns the near end of each cable on which either end hears nothing."""
        self.fabric.idle(latencies.RECEIVE + 1)  # for the last frame of a link that has just died
        self._write_all(registers.LINKS_HEARD, (1 << self.config.links) - 1)
        self.fabric.idle(_LISTENING_CYCLES)
        heard = [member.read(registers.LINKS_HEARD)[0] for member in self.members]
        heard = [0 if ports == registers.SILENCE else ports for ports in heard]
        silent = (c for c in self._cables if not all(heard[n] >> port & 1 for n, port in c[:2]))
        return {cable.near for cable in silent}

    def mend(self) -> None:
        """Empties the links and routes anew, if a link has gone silent or the pod is not sound.

        It must be called only while nothing runs.
        """
        if self.is_sound and self.dead == self.silent_links():
            return
        numbers = [member.number for member in self.members]
        pairs = list(zip(numbers[::2], numbers[1::2], strict=True)) if self.topology.paired else []
        self._write_all(registers.LINKS_ENABLE, 0)
        self.fabric.wire(self.wiring, pairs)
        self._write_all(registers.LINKS_ENABLE, 1)
        self.fabric.idle(self.config.link_latency)
        self.dead = self.silent_links()
        self._tables = routing.tables(self.topology, self.dead)
        for member, table in zip(self.members, self._tables, strict=True):
            member.load_table(registers.ROUTE, ((n, route.entry) for n, route in table.items()))
        self.is_sound = True

    def require_joined(self, ranks: Collection[int]) -> None:
        """Raises an error if any of these chips has failed, or cannot reach the others."""
        for member in (self.members[rank] for rank in ranks):
            if member.has_failed:
                raise member.failure
        loneliest = min(ranks, key=lambda rank: len(self._tables[rank]))
        if others := set(ranks) - self._tables[loneliest].keys():
            raise DeviceError(
                f"dead links on all sides cut chip {loneliest} off from chip {min(others)}; "
                "mend one, or replace a chip with a spare"
            )

    def _write_all(self, register: Register, value: int) -> None:
        for member in self.members:
            member.device.write_register(register.offset, value)
