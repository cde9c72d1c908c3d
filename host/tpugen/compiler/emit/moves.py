"""Builds programs that only move tensors between far addresses, on one chip or between two."""

from collections.abc import Iterable, Iterator, Sequence

from tpugen.compiler.emit.steps import Region, Step
from tpugen.compiler.emit.tokens import place_tokens
from tpugen.compiler.emit.transfers import transfers
from tpugen.compiler.image.binary import Binary
from tpugen.compiler.kernels import View
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.encoding import assemble
from tpugen.spec.packets import PAYLOAD_WORDS
from tpugen.spec.parties import Party, Peer
from tpugen.spec.ranges import pieces
from tpugen.spec.topology import Topology

Pair = tuple[View, View]  # a source and its target, of one shape
_PACKETS, _SLOTS = 8, 16  # in a tile, and tiles under way
_FREED = 2  # the flag by which the target gives slots back. Those before it are the lanes'
_OTHER = Peer(Party.of(Topology((2,))), (1,))


def copying(pairs: Sequence[Pair], config: Config) -> Binary:
    steps = list[Step]()
    for _, slot, (source, target) in _tiles(pairs, config):
        steps += (*transfers(isa.ReadHost, source, slot), *transfers(isa.WriteHost, target, slot))
    return _binary(steps, config)


def sending(pairs: Sequence[Pair], config: Config) -> tuple[Binary, Binary]:
    """Returns the programs for the source's chip and the target's, which start together.

    Tiles take turns at two lanes, and so use both ways to the target if those are equally long.
    """
    tiles, slots = list(_tiles(pairs, config)), _sizes(config)[1]
    giver, taker = list[Step](), list[Step]()
    for number, slot, (source, target) in tiles:
        lane, own = number % min(config.links, 2), (Region(False, slot, source.nbytes),)
        place = {"address": slot, "remote_address": slot, "length": source.nbytes}
        giver += transfers(isa.ReadHost, source, slot)
        giver += [Step(isa.Receive(flag=_FREED))] * (number >= slots)
        giver.append(Step(isa.Send(**place, notify=1, flag=lane, lane=lane), reads=own))
        taker += (Step(isa.Receive(flag=lane), writes=own), *transfers(isa.WriteHost, target, slot))
        # A slot is given back a few tiles later, when its store no longer keeps anything waiting.
        if 0 <= (stored := number - slots // 2) < len(tiles) - slots:
            _, slot, (source, _) = tiles[stored]
            freed = isa.Send(notify=1, flag=_FREED)
            taker.append(Step(freed, writes=(Region(False, slot, source.nbytes),)))
    return _binary(giver, config, _OTHER), _binary(taker, config, _OTHER)


def _sizes(config: Config) -> tuple[int, int]:
    """Returns the bytes of a slot, and the number of slots."""
    size = min(_PACKETS * PAYLOAD_WORDS * config.link_bytes, config.buffer_bytes // 4)
    return size, min(config.buffer_bytes // size, _SLOTS)


def _tiles(pairs: Iterable[Pair], config: Config) -> Iterator[tuple[int, int, Pair]]:
    """Yields the number of each tile, the address of its slot, and its source and target."""
    size, slots = _sizes(config)
    for number, tile in enumerate(tile for pair in pairs for tile in _cut(*pair, size)):
        yield number, number % slots * size, tile


def _cut(source: View, target: View, size: int) -> Iterator[Pair]:
    if source.is_run and target.is_run:
        source, target = source.reshaped(-1), target.reshaped(-1)
    count = size // source[0,].nbytes
    for rows in pieces(range(source.shape[0]), count or 1):
        yield from (
            [(source[rows,], target[rows,])]
            if count
            else _cut(source[rows[0],], target[rows[0],], size)
        )


def _binary(steps: list[Step], config: Config, *peers: Peer) -> Binary:
    program = [*place_tokens(steps, config.buffer_bytes), isa.Halt()]
    return Binary(
        code=assemble(program, config), code_offset=0, instructions=len(program), peers=peers
    )
