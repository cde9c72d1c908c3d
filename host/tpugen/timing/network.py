"""Models the routers and the cables, a packet at a time.

Where all chips of a sound torus do alike, one stands for all: a packet takes that chip's own port
at each hop, as its twins from other chips do, and then lands there.
"""

import bisect
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tpugen.spec import latencies
from tpugen.spec.config import Config
from tpugen.spec.packets import CHANNELS, FRAME_WORDS, HOME, SLOTS
from tpugen.spec.topology import End, Route, Topology
from tpugen.timing.events import Clock, room


@dataclass
class Packet:
    hops: deque[Route]  # that it has yet to take, with HOME last
    words: int
    cargo: Any
    arrives: int  # in the inbox that it is in


@dataclass(eq=False)
class _Output:
    """Models a crossbar's output. `credits` has when each channel's credits come back, sorted."""

    credits: list[list[int]] = field(default_factory=lambda: [[0] * SLOTS for _ in range(CHANNELS)])
    debts: list[int] = field(default_factory=lambda: [0] * CHANNELS)
    free: int = 0
    frame: int = 0  # the length of that which ends then
    turn: int = -1


@dataclass(eq=False)
class _Inbox:
    end: End
    is_own: bool  # a lane's, and not a link's
    queues: list[deque[Packet]] = field(default_factory=lambda: [deque() for _ in range(CHANNELS)])
    free: int = 0
    last_channel: int = 0


class Network:
    """Carries packets between the chips of a pod.

    `land` is told of each packet that gets home: where, and when its first word is read.
    """

    def __init__(
        self,
        clock: Clock,
        config: Config,
        pod: Topology,
        chips: int,
        land: Callable[[End, Packet, int], None],
    ) -> None:
        self._clock, self._config, self._pod, self._land = clock, config, pod, land
        self._is_one_for_all = chips == 1
        ends = [End(chip, port) for chip in range(chips) for port in range(config.links)]
        self._theirs, self._ours = (
            {end: _Inbox(end, own) for end in ends} for own in (False, True)
        )
        self._links, self._homes = ({end: _Output() for end in ends} for _ in range(2))
        self._occupied: list[dict[_Inbox, None]] = [{} for _ in range(chips)]
        self._wakings: set[tuple[int, int]] = set()
        self.room = {end: room(clock, SLOTS) for end in ends}  # in each lane's own inbox

    def hops(self, chip: int, target: int, lane: int) -> list[Route]:
        hops = []
        while (route := self._pod.route(chip, target)) and route.port != HOME:
            hop = route.for_lane(lane)
            hops.append(Route(hop.port) if self._is_one_for_all else hop)
            chip = self._pod.beyond(End(chip, hops[-1].port)).chip
        return [*hops, Route(HOME)]

    def send(self, lane: End, packet: Packet) -> None:
        self._store(self._ours[lane], 0, packet)

    def _store(self, inbox: _Inbox, channel: int, packet: Packet) -> None:
        inbox.queues[channel].append(packet)
        self._occupied[inbox.end.chip][inbox] = None
        self._wake(inbox.end.chip, packet.arrives)

    def _wake(self, chip: int, cycle: int) -> None:
        if (chip, cycle) not in self._wakings:
            self._wakings.add((chip, cycle))
            self._clock.spawn(self._switch(chip, cycle))

    async def _switch(self, chip: int, cycle: int) -> None:
        """Grants a chip's outputs. Packets that go straight on come first; others take turns."""
        await self._clock.until(cycle)
        self._wakings.remove((chip, cycle))
        cycle, count = max(cycle, self._clock.now), 2 * self._config.links
        wishes = []
        for inbox in self._occupied[chip]:
            for channel, queue in enumerate(inbox.queues):
                if queue and max(inbox.free, queue[0].arrives) <= cycle:
                    output, is_straight = self._output(inbox, queue[0].hops[0])
                    place = inbox.end.port + inbox.is_own * self._config.links
                    order = (
                        not is_straight,
                        (place - output.turn - 1) % count,
                        channel == inbox.last_channel,
                    )
                    wishes.append((order, place, inbox, channel, output))
        for (waits, *_), place, inbox, channel, output in sorted(wishes, key=lambda wish: wish[0]):
            hop = inbox.queues[channel][0].hops[0]
            # With one chip for all, a packet that goes straight on would wait for itself.
            is_free = hop.port == HOME or (self._is_one_for_all and not waits)
            credits = output.credits[hop.channel][output.debts[hop.channel] :]
            if max(inbox.free, output.free) <= cycle and (
                is_free or (credits and credits[0] <= cycle)
            ):
                output.turn = place if waits else output.turn
                self._grant(inbox, channel, output, cycle)

    def _output(self, inbox: _Inbox, hop: Route) -> tuple[_Output, bool]:
        """Returns the output that a packet wants, and whether it has the right of way there."""
        output = (
            self._homes[inbox.end]
            if hop.port == HOME
            else self._links[End(inbox.end.chip, hop.port)]
        )
        return output, not inbox.is_own and hop.port in (HOME, inbox.end.port ^ 1)

    def _grant(self, inbox: _Inbox, channel: int, output: _Output, cycle: int) -> None:
        packet, end = inbox.queues[channel].popleft(), inbox.end
        if not any(inbox.queues):
            del self._occupied[end.chip][inbox]
        hop, output.frame = packet.hops.popleft(), packet.words + FRAME_WORDS
        inbox.free, inbox.last_channel = cycle + packet.words + 1, channel
        output.free = cycle + output.frame
        for time in (inbox.free, output.free):
            self._wake(end.chip, time)
        if inbox.is_own:
            self.room[end].put(inbox.free)
        else:
            self._return_credit(end, channel, inbox.free)
        if hop.port == HOME:
            self._land(end, packet, cycle + latencies.INBOX_READ)
            return
        output.debts[hop.channel] += 1
        while output.debts[hop.channel] and output.credits[hop.channel]:
            output.debts[hop.channel] -= 1
            output.credits[hop.channel].pop(0)
        way = End(end.chip, hop.port)
        packet.arrives = cycle + self._cable(way) + packet.words + latencies.HOP
        self._store(self._theirs[self._beyond(way)], hop.channel, packet)

    def _return_credit(self, end: End, channel: int, cycle: int) -> None:
        """Gives a credit back to the chip that sent a packet.

        The credit goes with the next frame the other way, and counts once all of that frame is
        there.
        """
        back, giver = self._links[end], self._beyond(end)
        if back.free + back.frame > cycle and back.free > self._clock.now:
            cycle += (back.free - cycle) % back.frame + back.frame
        cycle += self._cable(end) + latencies.HOP
        bisect.insort(self._links[giver].credits[channel], cycle)
        self._wake(giver.chip, cycle)

    def _beyond(self, end: End) -> End:
        return End(0, end.port ^ 1) if self._is_one_for_all else self._pod.beyond(end)

    def _cable(self, end: End) -> int:
        return self._pod.latency(end.port // 2, self._config)
