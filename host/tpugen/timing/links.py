"""Models the LINK unit, a packet at a time. Every chip sends and lands as the first one does."""

from collections import deque
from collections.abc import Sequence

from tpugen.spec import isa, latencies, packets
from tpugen.spec.config import Config
from tpugen.spec.formats import ADDER_LATENCY
from tpugen.spec.packets import HEADER_WORDS, PAYLOAD_WORDS
from tpugen.spec.parties import Peer
from tpugen.spec.ranges import pieces
from tpugen.spec.topology import End, Route
from tpugen.timing.events import Channel, Clock, latest, room
from tpugen.timing.network import Network, Packet
from tpugen.timing.ports import SpareClaims
from tpugen.timing.sequencer import Queue

_MOST_CHIPS = 64  # whose routers it follows, where their traffic differs


def _is_uneven(peer: Peer) -> bool:
    """Returns whether the traffic to `peer` differs from chip to chip.

    It does with groups, and with packets that turn onto another axis, whose queues differ as their
    channels do.
    """
    return bool(peer.party.groups) or (peer.weights is None and sum(map(bool, peer.steps)) > 1)


class _Lane:
    def __init__(self, clock: Clock) -> None:
        self.room = room(clock, packets.LANE_SENDS + 1)
        self.unread = Channel[tuple[isa.Send, int]](clock)
        self.unsent = Channel[tuple[isa.Send, int]](clock)
        self.unsent_room = room(clock, packets.LANE_SENDS + 1)
        self.fetched, self.fetch_room = Channel[int](clock), room(clock, packets.SENDING_ACCESSES)
        self.finished = Channel[int](clock)


class LinkUnit:
    def __init__(
        self, clock: Clock, config: Config, peers: Sequence[Peer], spare: SpareClaims
    ) -> None:
        self._clock, self._config, self._peers, self._spare = clock, config, peers, spare
        pod, is_uneven = peers[0].party.pod, any(map(_is_uneven, peers))
        self._chips = range(pod.chips if is_uneven and pod.chips <= _MOST_CHIPS else 1)
        self._network = Network(clock, config, pod, len(self._chips), self._arrive)
        self._flags = [[Channel[int](clock) for _ in self._chips] for _ in range(packets.FLAGS)]
        self._lanes = [_Lane(clock) for _ in range(config.links)]
        self._arrivals = [Channel[tuple[Packet, int]](clock) for _ in self._lanes]
        self._order = Channel[tuple[_Lane | None, int]](clock)
        self._ways: dict[tuple[int, int, int], list[Route]] = {}
        self._fetching = latencies.lookup(config.buffer_latency) + latencies.FIFO
        self._parts = config.link_words

    async def run(self, queue: Queue) -> None:
        self._clock.spawn(self._finish(queue))
        for number, lane in enumerate(self._lanes):
            for process in (self._read(lane), self._send(lane), self._land(number)):
                self._clock.spawn(process)
        while True:
            given, cost, cycle = await queue.start()
            used = None
            for op in given.parts if isinstance(given, isa.Relay) else [given]:
                if isinstance(op, isa.Send):
                    used = self._lanes[op.lane]
                    taken = max(cycle + latencies.SEND_SETUP, await used.room.get())
                    used.unread.put((op, taken + latencies.FIFO))
                    cost.sent_bytes += op.length
                else:
                    risen = [await latest(flag, op.count) for flag in self._flags[op.flag]]
                    taken = max(cycle, *risen) + 1
                cycle = taken + 1
            queue.release(taken)
            self._order.put((used, taken + latencies.FIFO))

    async def _finish(self, queue: Queue) -> None:
        done = 0
        while True:
            lane, cycle = await self._order.get()
            done = max(cycle, done, await lane.finished.get() + 1 if lane else 0) + 1
            cost, held = queue.finish(done)
            cost.linking += held
            cost.vector_done = max(cost.vector_done, done)

    def _words(self, op: isa.Send) -> range:
        return range(-(-op.length // self._config.link_bytes))

    async def _read(self, lane: _Lane) -> None:
        read = 0
        while True:
            op, cycle = await lane.unread.get()
            read = max(cycle, read + 1, await lane.unsent_room.get())
            lane.room.put(read + 1)
            lane.unsent.put((op, read + latencies.FIFO))
            for _ in self._words(op)[:: self._parts]:
                read = await self._spare.take(max(read + 1, await lane.fetch_room.get()), 1)
                lane.fetched.put(read + self._fetching)

    async def _send(self, lane: _Lane) -> None:
        cycle = 0  # of the last word
        while True:
            op, seen = await lane.unsent.get()
            cycle, words = max(cycle, seen - 1), self._words(op)
            ends = [End(chip, op.lane) for chip in self._chips]
            for payload in pieces(words, PAYLOAD_WORDS) or [words]:
                free = [await self._network.room[end].get() for end in ends]
                cycle = max(cycle + latencies.NEXT_PACKET, *free) + HEADER_WORDS - 1
                cycle = await self._payload(lane, payload, len(words), cycle)
                cargo = op, bool(op.notify) and payload.stop == words.stop
                for end in ends:
                    hops, size = deque(self._way(op, end.chip)), HEADER_WORDS + len(payload)
                    self._network.send(
                        end, Packet(hops, size, cargo, cycle + latencies.INBOX_COMMIT)
                    )
            lane.unsent_room.put(cycle + 1)
            lane.finished.put(cycle)

    async def _payload(self, lane: _Lane, payload: range, total: int, cycle: int) -> int:
        """Returns the cycle in which a payload's last word goes.

        Each word goes once the buffer access that has it is there.
        """
        word = payload.start
        while word < payload.stop:
            if word % self._parts == 0:
                cycle = max(cycle, await lane.fetched.get() - 1)
            stop = min(word - word % self._parts + self._parts, payload.stop)
            cycle, word = cycle + stop - word, stop
            if word % self._parts == 0 or word == total:
                lane.fetch_room.put(cycle + 1)
        return cycle

    def _way(self, op: isa.Send, chip: int) -> list[Route]:
        if (key := (chip, op.to, op.lane % 2)) not in self._ways:
            self._ways[key] = self._network.hops(chip, self._peers[op.to].value(chip), op.lane)
        return self._ways[key]

    def _arrive(self, end: End, packet: Packet, cycle: int) -> None:
        """Takes a packet that has reached its chip.

        Only the first chip's buffer is modelled, and the others' are taken to be free.
        """
        op, notifies = packet.cargo
        if not end.chip:
            self._arrivals[end.port].put((packet, cycle + latencies.FIFO))
        elif notifies:
            written = cycle + latencies.FIFO + packet.words + self._landing(op)
            self._flags[op.flag][end.chip].put(written + latencies.NOTIFY)

    def _landing(self, op: isa.Send) -> int:
        """Returns the cycles from a word reaching the lander until it asks for the buffer."""
        return (
            2 * latencies.FIFO + ADDER_LATENCY * self._config.bf16 + self._fetching * bool(op.add)
        )

    async def _land(self, lane: int) -> None:
        free = 0
        while True:
            packet, cycle = await self._arrivals[lane].get()
            (op, notifies), parts = packet.cargo, self._parts
            cycle, words = max(cycle, free) + HEADER_WORDS, packet.words - HEADER_WORDS
            whole, late = max(words - 1, 0) // parts, 0
            if op.add:
                wanted = cycle + latencies.FIFO
                late = await self._spare.take(wanted, whole + 1, parts) - wanted - whole * parts
            first = cycle + self._landing(op) + late
            written = await self._spare.take(first + parts, whole, parts) if whole else 0
            written = await self._spare.take(max(first + words, written + 1), 1)
            free = max(cycle + words, written - packets.LANDING_WORDS)
            if notifies:
                self._flags[op.flag][0].put(written + latencies.NOTIFY)
