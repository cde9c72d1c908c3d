"""Turns an exchange into tiles, which go by way of the buffer to the links and back."""

import itertools
import math
from collections.abc import Iterator

from tpugen.compiler.emit.collectives import Blocks, Collectives, Message, PeerTable
from tpugen.compiler.emit.steps import Step
from tpugen.compiler.emit.timetable import Tile, timetabled
from tpugen.compiler.emit.transfers import Slots, local_copy, transfers
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.kernels import Exchange, View
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.formats import addition_of
from tpugen.spec.packets import PAYLOAD_WORDS
from tpugen.spec.ranges import pieces

_SLOTS = 8  # one is loaded and one stored, while the others hide each other's latency on the links
_MANY = 8  # tiles
_LEAST_TILE, _AMPLE_TILE = 4096, 12288  # bytes that repay a tile's instructions, and hide them


def exchange_steps(
    kernel: Exchange, scratch: range, peers: PeerTable, config: Config
) -> Iterator[Step]:
    source, target = kernel.source, kernel.target
    in_place = isinstance(kernel.op, ops.AllReduce)  # its source goes to the target's place
    staged = [view for view in ([target] if in_place else [source, target]) if view.on_host]
    width, column = source.shape[1], sum(view[:, 0].nbytes for view in staged)
    if 2 * column > len(scratch):
        raise InputError(f"the buffer is too small for {kernel.op} on a {kernel.pod} pod")
    # Any chip may send in this, so its tiles take the links, and the flags, one at a time.
    is_straight = isinstance(kernel.op, ops.AllToAll)
    wanted = 0 if is_straight else len(scratch) // _AMPLE_TILE
    count = min(max(wanted, 3), _SLOTS, len(scratch) // (column or 1))
    slots = Slots(scratch, len(scratch) // count)
    columns = _tile_columns(kernel, slots.size // column if column else width, config)
    collectives = Collectives(kernel.pod, peers, config)

    def tile(turn: int, cut: range) -> Tile:
        given, made = (_tile(view, cut, any_order=in_place) for view in (source, target))
        free, loads, stores = slots.take() if column else 0, list[Step](), list[Step]()
        if made.on_host:
            stores += transfers(isa.WriteHost, made, free)
            made, free = local_copy(made, free), free + made.nbytes
        if given.on_host:
            place = made.start if in_place else free
            loads += transfers(isa.ReadHost, given, place)
            given = local_copy(given, place)
        ends = _blocks(given), _blocks(made)
        messages = list(_messages(kernel, collectives, *ends, turn))
        return Tile(messages, tuple({each.region: 0 for each in ends}), loads, stores)

    if kernel.pod.groups and not is_straight:  # until then, their flags may have other senders
        yield from timetabled([Tile(list(collectives.barrier()))], 1, 1, config)
    tiles = itertools.starmap(tile, enumerate(_cuts(width, columns)))
    yield from timetabled(tiles, count, 1 if is_straight else count, config)


def _tile_columns(kernel: Exchange, most: int, config: Config) -> int:
    """Returns the number of columns in a tile, which is at most `most`.

    The first load and the last store overlap with nothing, so few bytes get small tiles.
    """
    width, nbytes = kernel.source.shape[1], max(kernel.source.nbytes, kernel.target.nbytes)
    moves = kernel.source.on_host or kernel.target.on_host
    count = max(-(-width // most), math.isqrt(nbytes // _LEAST_TILE) * moves, 1)
    columns = -(-width // count)
    # So that each strand of a block fills its packets.
    step = 2 * len(kernel.pod.sizes) * PAYLOAD_WORDS * config.link_bytes // kernel.source.itemsize
    return columns - columns % step if count > 1 and 0 < step <= columns else columns


def _cuts(width: int, columns: int) -> list[range]:
    """Returns the columns of each tile.

    Of many tiles the last two are narrower, as less is then left to do once all are loaded.
    """
    ends = [columns * 2 // 3, columns // 3] if width >= _MANY * columns and columns > 2 else []
    cuts = pieces(range(rest := width - sum(ends)), columns)
    return cuts + [range(*pair) for pair in itertools.pairwise(itertools.accumulate([rest, *ends]))]


def _tile(view: View, columns: range, *, any_order: bool) -> View:
    """Returns the tile of a view that has these columns.

    If it does not matter which chip takes which element, a tile is one run of elements instead.
    """
    chips = view.shape[0]
    return view.reshaped(-1, chips)[columns,].reshaped(chips, -1) if any_order else view[:, columns]


def _blocks(tile: View) -> Blocks:
    count, width = tile.shape
    return Blocks(tile.start, width * tile.itemsize, count, tile.strides[0])


def _messages(
    kernel: Exchange, collectives: Collectives, source: Blocks, target: Blocks, turn: int
) -> Iterator[Message]:
    dtype = kernel.source.dtype
    match kernel.op:
        case ops.AllReduce():
            return collectives.all_reduce(target, addition_of(dtype), turn)
        case ops.ReduceScatter():
            return collectives.reduce_scatter(source, target, addition_of(dtype), turn)
        case ops.AllGather():
            return collectives.all_gather(source, target, turn)
    return collectives.all_to_all(source, target)
