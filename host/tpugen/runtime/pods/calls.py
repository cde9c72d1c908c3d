"""Turns a call into tasks, which make room on its chips, bring the arguments and run the chips.

The chips run together, as a gang. Each call has a turn, which is one after the latest turn of its
chips and of its arguments. A result leaves its chip at the turn in which it is made, if the chip
that wants it is ready by then. So the stages of a pipeline overlap, in whichever order they were
called.
"""

import weakref
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from concurrent.futures import Future

from tpugen.compiler.emit import moves
from tpugen.compiler.graph.ir import Tensor
from tpugen.compiler.image.stage import DeviceStage
from tpugen.compiler.kernels import View
from tpugen.runtime.chip import Value
from tpugen.runtime.places import Place
from tpugen.runtime.pods.controller import Controller, Gang, Task, Work
from tpugen.runtime.pods.member import Area, Member
from tpugen.runtime.pods.shares import Assembled, Making, Part, Share
from tpugen.runtime.runner import slowest
from tpugen.spec.errors import InputError
from tpugen.spec.registers import Counters

_RUNS, _BETWEEN = 0, 1  # within a turn
Wanted = tuple[Tensor, Value, Part | None]  # an input, its value, and a part of that unless all


class Call:
    """Makes the tasks for one run of a stage on some of a pod's chips.

    It refers to its arguments only weakly, so that an argument which has been moved can be freed.
    """

    def __init__(
        self,
        controller: Controller,
        stage: DeviceStage,
        ranks: Sequence[int],
        spent: Container[str],
    ) -> None:
        self._controller, self._stage, self._ranks, self._spent = controller, stage, ranks, spent
        self.making = Making(Future())
        self._values: dict[int, dict[str, weakref.ref[Value]]] = {}

    def enqueue(self, sample: Sequence[Mapping[str, Value]], turns: list[int]) -> None:
        """Adds the call's tasks to the controller, on whose thread this must run.

        `sample` has each chip's inputs and outputs.
        """
        needs, turn = list[Future](), max(turns[rank] for rank in self._ranks)
        for rank, values in zip(self._ranks, sample, strict=True):
            self._values[rank] = {name: weakref.ref(value) for name, value in values.items()}
            own, by_source = list[Wanted](), defaultdict[int, list[Wanted]](list)
            for tensor in self._stage.inputs:
                value = values[tensor.name]
                for part in value.parts if isinstance(value, Assembled) else [None]:
                    share = part.share if part else value
                    if isinstance(share, Share) and share.controller is self._controller:
                        by_source[share.rank].append((tensor, value, part))
                    else:
                        own.append((tensor, value, part))
            clearing = Task(frozenset([rank]), self._clear(rank, own))
            self._controller.add(clearing, turns[rank], _BETWEEN)
            needs.append(clearing.future)
            for source, wanted in by_source.items():
                makings = [_share_of(each).making for each in wanted]
                for each in wanted:
                    _share_of(each).readers += 1
                earlier = [clearing.future, *(making.future for making in makings)]
                move = Task(frozenset([source, rank]), self._bring(source, rank, wanted), earlier)
                moved = max(turns[rank], *(making.turn for making in makings))
                self._controller.add(move, moved, _BETWEEN)
                needs.append(move.future)
                turn = max(turn, moved)
        self.making.turn = turn + 1
        for rank in self._ranks:
            turns[rank] = self.making.turn
        run = Task(frozenset(self._ranks), self._run(), needs, self.making.future)
        self._controller.add(run, self.making.turn, _RUNS)

    def _member(self, rank: int) -> Member:
        member = self._controller.switch.members[rank]
        if member.has_failed:
            raise member.failure
        return member

    def _clear(self, rank: int, from_host: list[Wanted]) -> Work[None]:
        """Empties the places whose inputs have changed, and writes the inputs that the host has."""
        member, binary, values = self._member(rank), self._stage.binary, self._values[rank]
        area, stale = member.area_of(binary), set[Place]()
        for tensor in self._stage.inputs:
            place = member.place_of(binary, tensor)
            if (held := area.contents.get(place)) is None or held is not values[tensor.name]():
                stale.add(place)
                area.contents.pop(place, None)
        yield from self._evict(
            {rank: [share for share in area.residents if share.home[1] in stale]}
        )
        for tensor, value, _ in from_host:
            if (place := member.place_of(binary, tensor)) in stale:
                place.write(member, value.fetch())

    def _evict(self, shares: Mapping[int, Iterable[Share]]) -> Work[None]:
        """Moves results that are still wanted out of the way.

        Each is copied within its chip if far addresses reach it, or else is kept on the host.
        """
        copies, homes = defaultdict[int, list[moves.Pair]](list), []
        for rank, own in shares.items():
            member = self._member(rank)
            for share in own:
                assert share.home
                source = member.view_of(share.home[1], share.tensor)
                if share.is_on_host or source is None:
                    share.take_off_chip()
                    continue
                homes.append((share, home := member.room_for(share.tensor)))
                copies[rank].append((source, _far_view(member, home[1], share.tensor)))
        if copies:
            config = self._controller.switch.config
            yield Gang(
                {rank: moves.copying(own, config) for rank, own in copies.items()}, is_move=True
            )
        for share, home in homes:
            share.settle(home)

    def _bring(self, source: int, rank: int, wanted: list[Wanted]) -> Work[None]:
        member, binary, config = (
            self._member(rank),
            self._stage.binary,
            self._controller.switch.config,
        )
        sent, copied, staging = list[moves.Pair](), list[moves.Pair](), list[Area]()
        for tensor, value, part in wanted:
            share, place = _share_of((tensor, value, part)), member.place_of(binary, tensor)
            share.readers -= 1
            if member.area_of(binary).contents.get(place) is value:
                continue
            given = share.home and self._member(source).view_of(share.home[1], share.tensor)
            if not part and not (given and member.view_of(place, tensor)):
                place.write(member, share.read())
                continue
            pairs = copied if source == rank else sent
            if not given:
                area, spot = member.room_for(share.tensor)
                spot.write(member, share.read())
                staging.append(area)
                given, pairs = _far_view(member, spot, share.tensor), copied
            target = _far_view(member, place, tensor)
            if part and isinstance(value, Assembled):
                given, target = (
                    given.reshaped(*part.shape)[part.taken],
                    target.reshaped(*value.shape)[part.put],
                )
            pairs.append((given, target))
        if sent:
            yield Gang(
                dict(zip((source, rank), moves.sending(sent, config), strict=True)), is_move=True
            )
        if copied:
            yield Gang({rank: moves.copying(copied, config)}, is_move=True)

    def _run(self) -> Work[Counters]:
        stage, binary = self._stage, self._stage.binary
        members, leaving = [self._member(rank) for rank in self._ranks], {}
        for member in members:
            area, values = member.area_of(binary), self._values[member.rank]
            changed = {member.place_of(binary, tensor) for tensor in stage.outputs}
            for tensor in stage.inputs:
                place, value = member.place_of(binary, tensor), values[tensor.name]()
                if value is not None:
                    area.contents[place] = value
                is_spent = place in changed and tensor.name in self._spent
                if (
                    is_spent
                    and value in area.residents
                    and isinstance(value, Share)
                    and not value.readers
                ):
                    value.settle(None)
            for place in changed:
                area.contents.pop(place, None)
            leaving[member.rank] = [share for share in area.residents if share.home[1] in changed]
        yield from self._evict(leaving)
        del leaving, value
        changes_inputs = any(
            Place.of(binary, a) == Place.of(binary, b) for a in stage.inputs for b in stage.outputs
        )
        counters = yield Gang(dict.fromkeys(self._ranks, binary), is_repeatable=not changes_inputs)
        for member in members:
            for tensor in stage.outputs:
                if isinstance(share := self._values[member.rank][tensor.name](), Share):
                    area, place = member.area_of(binary), member.place_of(binary, tensor)
                    share.settle((area, place))
                    area.contents[place] = share
        return slowest(counters)


def _share_of(wanted: Wanted) -> Share:
    _, value, part = wanted
    share = part.share if part else value
    assert isinstance(share, Share)
    return share


def _far_view(member: Member, place: Place, tensor: Tensor) -> View:
    if (view := member.view_of(place, tensor)) is None:
        raise InputError(
            f"{tensor.name} is only indexed, and such a table changes its layout only where the "
            f"array's columns are a power of two of at most {member.config.host_port_bytes}"
        )
    return view
