"""Models a chip's links. What a chip sends lands at once, wherever the routing tables take it."""

from tpugen.golden import floats
from tpugen.golden.memories import Bytes, Require
from tpugen.spec import isa, packets
from tpugen.spec.faults import Cause
from tpugen.spec.topology import Route


class Node:
    """Models one chip's place in a pod.

    `routes` has the way to each rank, and `neighbours` has the chip behind each live port.
    """

    def __init__(self, buffer: Bytes, require: Require) -> None:
        self._buffer, self._require = buffer, require
        self.enabled = False
        self.routes: dict[int, Route] = {}
        self.peers = [0] * packets.PEERS
        self.neighbours: dict[int, Node] = {}
        self.flags = [0] * packets.FLAGS

    def send(self, op: isa.Send) -> None:
        source = op.address + self.peers[op.block] * op.stride
        target = op.remote_address + self.peers[op.remote_block] * op.remote_stride
        self._require(max(source, target) + op.length <= len(self._buffer), Cause.BUFFER_RANGE)
        self._require(self.enabled, Cause.DEADLOCK)
        if far := self._reached(self.peers[op.to], op.lane):
            data, place = (
                self._buffer[source:][: op.length].copy(),
                far._buffer[target:][: op.length],
            )
            if op.add:
                data = floats.add_words(place.copy(), data, op.add)
            place[:] = data
            far.flags[op.flag] += op.notify

    def must_wait(self, op: isa.Receive) -> bool:
        waits = self.flags[op.flag] < op.count
        self._require(self.enabled or not waits, Cause.DEADLOCK)
        return waits

    def _reached(self, rank: int, lane: int) -> "Node | None":
        """Returns the node at which a packet for `rank` arrives, or None if it never does."""
        node: Node | None = self
        passed = set()
        while node and node not in passed:
            passed.add(node)
            if (port := node.routes.get(rank, Route(-1)).for_lane(lane).port) == packets.HOME:
                return node
            node = node.neighbours.get(port)
        return None
