"""Gives each buffer a place. Scratch goes to the unified buffer, or else CMEM, or else the host."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from tpugen.compiler.kernels import (
    Box,
    Buffer,
    Contraction,
    Copy,
    Kernel,
    Kernels,
    Loop,
    Overlap,
    Role,
    Space,
    View,
)
from tpugen.compiler.kernels.work import buffers, flattened
from tpugen.compiler.plan.caching import Cached, Caching
from tpugen.spec import cmem, depths, isa
from tpugen.spec.config import Config
from tpugen.spec.far import FAR
from tpugen.spec.registers import PROGRAM_ALIGNMENT

_MOVABLE = (Role.SCRATCH, Role.STRIPE)
_TALL = 8  # vectors for each row of a tile of weights
Lives = dict[Buffer, range]  # each from the first kernel that needs it to the last


@dataclass(frozen=True)
class Deployment:
    """Says what a program may count on if it is only ever run from Python.

    No image holds such a program.
    """

    far_state: bool = False  # its state lies at far addresses, if the core has them
    far_edges: bool = False  # and so do all its inputs and outputs
    paired: bool = False  # it runs on both cores of a chip, which share their CMEM
    # It shares weight memory with others. Its speed must not depend on which, so it has no CMEM.
    shared: bool = False


PORTABLE, SHARED = Deployment(), Deployment(far_state=True, shared=True)


@dataclass(frozen=True)
class Allocation:
    scratch: dict[Kernel, range]  # the part of the unified buffer where each may stage its tiles
    constants: bytes  # the start of the DMA window
    host_bytes: int  # the window up to where the instructions go
    far_constants: bytes = b""  # the start of what lies at far addresses
    far_bytes: int = 0
    cached: Cached = field(default_factory=Cached)


def allocate(stages: Sequence[Kernels], config: Config, deployment: Deployment) -> Allocation:
    """Sets the `space` and the `address` of every buffer but those in weight memory."""
    body = [kernel for stage in stages for kernel in stage.body]
    edges = [view for stage in stages for view in stage.exposed.values()]
    scratch, kernels = place_scratch(body, config), list(_in_turn(body))
    exposed = [view.buffer for view in edges if view.on_host]
    lives, turns, cached = _lives(kernels), len(kernels), Cached()
    if config.cmem_bytes and not deployment.shared:
        caching = Caching(body, config, paired=deployment.paired)
        free = _place_in_cmem(lives, turns, caching.room_for_activations(), config)
        cached = caching.choose(free, edges)
    state = [buffer for buffer in exposed if buffer.role is Role.STATE and deployment.far_state]
    if not ((far := exposed if deployment.far_edges else state) and config.far_row_bytes):
        return Allocation(scratch, *_place_on_host(lives, exposed, turns), cached=cached)
    # With its state in weight memory, a program leaves the host's port to its inputs and outputs.
    step = depths.BURST_BEATS * config.host_port_bytes if deployment.shared else PROGRAM_ALIGNMENT
    in_far = _place_on_host(lives, far, turns, FAR, step)
    near = [buffer for buffer in exposed if buffer not in far]
    return Allocation(scratch, *_place_on_host({}, near, turns, 0, step), *in_far, cached)


def place_scratch(body: list[Kernel], config: Config) -> dict[Kernel, range]:
    """Puts what fits in the unified buffer, and returns what that leaves for each kernel."""
    kernels = list(_in_turn(body))
    pinned = {kernel.window.buffer for kernel in kernels if isinstance(kernel, Copy)}
    # What enters or leaves moves a tile at a time, so that the transfer overlaps with the work.
    wanted = {
        b: life for b, life in _lives(kernels).items() if b.role in _MOVABLE and b not in pinned
    }
    while True:
        residents = _place_in_buffer(wanted, kernels, config)
        turns = list(zip(kernels, residents, strict=True))
        evicted = [buffer for kernel, live in turns for buffer in _make_room(kernel, live, config)]
        if not evicted:
            return {kernel: _largest_gap(live, config) for kernel, live in turns}
        for buffer in evicted:
            del wanted[buffer]


def _in_turn(kernels: Iterable[Kernel]) -> Iterator[Kernel]:
    for kernel in kernels:
        yield kernel
        if isinstance(kernel, Loop):
            yield from _in_turn(kernel.body)


def _lives(kernels: list[Kernel]) -> Lives:
    """Returns the range of kernels for which each buffer must keep its place.

    A buffer that is used both inside a loop and outside it lasts for all of the loop.
    """
    lives: Lives = {}
    loops = []
    for turn, kernel in enumerate(kernels):
        views = [*kernel.reads, *kernel.writes]
        if isinstance(kernel, Loop):
            loops.append(range(turn, turn + len(list(_in_turn([kernel])))))
            views = [kernel.value] if kernel.value else []
        for buffer in (view.buffer for view in views if view.buffer.space is not Space.WEIGHTS):
            lives[buffer] = range(lives[buffer].start if buffer in lives else turn, turn + 1)
    for loop, buffer in itertools.product(loops, lives):
        life = lives[buffer]
        if (life[0] in loop) != (life[-1] in loop):
            lives[buffer] = range(min(life.start, loop.start), max(life.stop, loop.stop))
    return lives


def _place_in_buffer(lives: Lives, kernels: list[Kernel], config: Config) -> list[list[Buffer]]:
    """Puts each buffer that fits at the lowest address that is free for as long as it lives.

    It returns the buffers that lie in the unified buffer during each kernel.
    """
    # A product of floats reads its left operand again for each few columns, so those come first.
    products = (k for k in flattened(kernels) if isinstance(k, Contraction) and k.is_float)
    reused = buffers(product.source for product in products)
    ceilings = [_ceiling(kernel, config) for kernel in kernels]
    residents: list[list[Buffer]] = [[] for _ in kernels]
    for buffer in sorted(
        lives, key=lambda own: (own.role is not Role.STRIPE, own not in reused, -own.nbytes)
    ):
        life = slice(lives[buffer].start, lives[buffer].stop)
        buffer.address = _first_fit(residents[life], buffer.nbytes)
        fits = buffer.address + buffer.nbytes <= min(ceilings[life])
        buffer.space = Space.UNIFIED if fits else Space.HOST
        for live in residents[life] if fits else ():
            live.append(buffer)
    return residents


def _tiles_finely(kernel: Kernel) -> bool:
    """Returns whether the kernel can do with the little scratch that `_make_room` leaves it."""
    return isinstance(kernel, Contraction) and not (kernel.is_float or kernel.epilogue)


def _ceiling(kernel: Kernel, config: Config) -> int:
    is_sparing = _tiles_finely(kernel) or isinstance(kernel, Copy)
    eighths = 8 if is_sparing else 5 if isinstance(kernel, Overlap) else 6
    return config.buffer_bytes * eighths // 8


def _make_room(kernel: Kernel, live: list[Buffer], config: Config) -> Iterator[Buffer]:
    """Evicts the largest buffers, and yields each, until the kernel has its scratch space."""
    while len(_largest_gap(live, config)) < _least_scratch(kernel, config):
        residents = (buffer for buffer in live if buffer.space is Space.UNIFIED)
        evicted = max(residents, key=lambda own: (own.role is not Role.STRIPE, own.nbytes))
        evicted.space = Space.HOST
        yield evicted


def side_scratch(config: Config) -> int:
    """Returns the bytes of scratch for the vector unit's part of an `Overlap`."""
    return config.buffer_bytes // 8


def _least_scratch(kernel: Kernel, config: Config) -> int:
    """Returns enough bytes of scratch for tiles of a useful size, and always for the smallest."""
    if isinstance(kernel, Overlap):
        own = _least_scratch(kernel.body[0], config)
        return max(own, side_scratch(config)) + side_scratch(config)
    table = kernel.table if isinstance(kernel, Contraction) else None
    views = (view for view in (*kernel.reads, *kernel.writes) if view is not table)
    staged = sum(2 * max(view.nbytes, view.buffer.nbytes) for view in views if view.on_host)
    wanted = max(staged, isa.TABLE_ENTRY_BYTES if table else 0)
    least = min(wanted, max(config.buffer_bytes // 8, 12 * config.banks))
    if isinstance(kernel, Contraction) and _tiles_finely(kernel):
        return max(least, useful_scratch(kernel, lambda view: view.on_host, config))
    if isinstance(kernel, Contraction) and kernel.is_pushed and kernel.source.on_host:
        # The weights cross the port again for each tile of the source, so those must be tall.
        tile = _TALL * config.rows * kernel.window.size * kernel.source.itemsize
        tall = min(2 * min(tile, kernel.source.nbytes), config.buffer_bytes // 2)
        return least + tall * kernel.weights.on_host
    return least


def useful_scratch(kernel: Contraction, on_host: Callable[[View], bool], config: Config) -> int:
    """Returns the bytes for tiles of the source whose passes outlast the loading of weights.

    It returns 0 if no such tiles fit, or if the source is not on the host.
    """
    height, width, _ = kernel.outputs.shape
    vectors = math.ceil(1.5 * config.ridge)
    cols = min(width, max(math.isqrt(vectors - 1) + 1, -(-vectors // height)))
    outputs = Box.of(
        (min(height, -(-vectors // cols)), cols, min(config.cols, len(kernel.outputs.cs)))
    )
    reach = map(min, kernel.reach(outputs, kernel.window).shape, kernel.source.shape[-3:])
    size = 2 * (math.prod(reach) + (len(kernel.images) - 1) * outputs.size)
    return size if on_host(kernel.source) and size <= config.buffer_bytes else 0


def _gaps(
    residents: Iterable[Buffer], start: int, stop: int, step: int = PROGRAM_ALIGNMENT
) -> Iterator[range]:
    for buffer in sorted(residents, key=lambda buffer: buffer.address):
        yield range(start, buffer.address)
        start = max(start, buffer.address + _room(buffer, step))
    yield range(start, stop)


def _room(buffer: Buffer, step: int = PROGRAM_ALIGNMENT) -> int:
    return buffer.nbytes + -buffer.nbytes % step * (buffer.space is not Space.UNIFIED)


def _largest_gap(live: list[Buffer], config: Config) -> range:
    residents = (buffer for buffer in live if buffer.space is Space.UNIFIED)
    return max(_gaps(residents, 0, config.buffer_bytes), key=len)


def _first_fit(
    lives: list[list[Buffer]], size: int, start: int = 0, step: int = PROGRAM_ALIGNMENT
) -> int:
    others = {buffer for live in lives for buffer in live}
    return next(gap.start for gap in _gaps(others, start, 1 << 62, step) if len(gap) >= size)


def _place_on_host(
    lives: Lives, exposed: list[Buffer], turns: int, base: int = 0, step: int = PROGRAM_ALIGNMENT
) -> tuple[bytes, int]:
    """Places constants, then what the host uses, then scratch that found no room in the buffer.

    Each starts at a multiple of `step`, and equal constants are stored once. It returns the
    contents of the constants, and the number of bytes used in all.
    """
    constants, places = bytearray(), dict[bytes, int]()
    for buffer in (buffer for buffer in lives if buffer.role is Role.CONSTANT):
        if (content := buffer.memory.tobytes()) not in places:
            constants += bytes(-len(constants) % step)
            places[content] = base + len(constants)
            constants += content
        buffer.address = places[content]
    fixed = len(constants) + -len(constants) % step
    for buffer in dict.fromkeys(exposed):
        buffer.address, fixed = base + fixed, fixed + _room(buffer, step)
    end, residents = fixed, [list[Buffer]() for _ in range(turns)]
    for buffer in _spilled(lives):
        life, size = residents[lives[buffer].start : lives[buffer].stop], _room(buffer, step)
        buffer.address = _first_fit(life, size, base + fixed, step)
        end = max(end, buffer.address - base + size)
        for live in life:
            live.append(buffer)
    return bytes(constants), end


def _spilled(lives: Lives) -> list[Buffer]:
    spilled = (b for b in lives if b.role in _MOVABLE and b.space is Space.HOST)
    return sorted(spilled, key=lambda own: -own.nbytes)


def _place_in_cmem(lives: Lives, turns: int, room: int, config: Config) -> int:
    """Puts the spilled scratch that fits in `room` at the end of CMEM.

    It returns the number of bytes that are left before that scratch.
    """
    residents, end = [list[Buffer]() for _ in range(turns)], 0
    room -= room % (step := max(cmem.word_bytes(config), PROGRAM_ALIGNMENT))
    for buffer in _spilled(lives):
        life = residents[lives[buffer].start : lives[buffer].stop]
        if (address := _first_fit(life, _room(buffer))) + _room(buffer) <= room:
            buffer.space, buffer.address = Space.CMEM, address
            end = max(end, address + _room(buffer))
            for live in life:
                live.append(buffer)
    start = config.cmem_bytes - end - -end % step
    for buffer in (buffer for buffer in lives if buffer.space is Space.CMEM):
        buffer.address += cmem.CMEM + start
    return start
