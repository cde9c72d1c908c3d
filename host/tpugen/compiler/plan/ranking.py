"""Counts cycles and traffic roughly, to make a short list of each contraction's plans."""

import dataclasses
import heapq
import itertools
import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from tpugen.compiler.kernels import Contraction, Shape, View
from tpugen.compiler.kernels.contractions import YX, steps_of
from tpugen.compiler.kernels.routines import compile_map
from tpugen.compiler.plan.packing import forms, passed_on
from tpugen.compiler.plan.tiling import Tiling, staged_shapes, tile_walk, tilings
from tpugen.compiler.plan.walks import walk_of
from tpugen.physical.energy import prices
from tpugen.spec import depths, isa, vector, windows
from tpugen.spec.config import Config

_SHORT_LIST, _LONG_LIST = 6, 32
# Rough costs in cycles.
DECODE = 48  # of the instructions for one set of taps
_CHUNK = 12  # between two chunks in the activation unit
_ACTIVATE = 32  # between two ACTIVATEs
_VECTOR = 80  # to set an epilogue's streams, and for its last results to land
_DMA_ROW = 4  # at least
_STORE_ROW = 2  # between two rows that go to the host
_HIDDEN = 0.25  # of the transfers that outlast a tile, which run on under the kernels beside it


class Pace(NamedTuple):
    """Holds the rough costs of one tile."""

    cycles: float  # of its busiest unit
    ends: float  # from the array's first need to the last store, but for the array's own work
    moving: float  # cycles of the busiest port that the DMAs use
    slices: int  # of the window, each a MATMUL
    traffic: float  # the price of its bytes, in cycles


@dataclass(frozen=True)
class Plan:
    """Holds one of a contraction's forms, by its number, and a tiling for each of its parts."""

    rough_cycles: float
    rough_traffic: float
    form: int
    parts: tuple[tuple[Contraction, Tiling], ...]
    cached: Fraction = Fraction(0)  # the share of its weights that CMEM has

    def like(self, kernel: Contraction, config: Config) -> "Plan":
        """Returns the same plan for another kernel of the same shapes."""
        form = next(itertools.islice(forms(kernel, config), self.form, None))
        tilings = (tiling for _, tiling in self.parts)
        return dataclasses.replace(self, parts=tuple(zip(form, tilings, strict=True)))


def short_list(kernel: Contraction, scratch_bytes: int, config: Config) -> list[Plan]:
    """Returns the few best plans that fit in the scratch space, with the best first."""
    plans = []
    for number, form in enumerate(forms(kernel, config)):
        left = scratch_bytes - (between.nbytes if (between := passed_on(form)) else 0)
        rankings = [_ranked(part, left, config) if left >= 0 else [] for part in form]
        for rank in range(min(_SHORT_LIST, max(map(len, rankings))) if all(rankings) else 0):
            costs, chosen = zip(*(ranking[: rank + 1][-1] for ranking in rankings), strict=True)
            cycles, traffic = map(sum, zip(*costs, strict=True))
            plans.append(Plan(cycles, traffic, number, tuple(zip(form, chosen, strict=True))))
    return sorted(plans, key=lambda plan: plan.rough_cycles + plan.rough_traffic)[:_SHORT_LIST]


def tile_pace(kernel: Contraction, tiling: Tiling, config: Config) -> Pace:
    """Returns the rough costs of the tiling's largest tile."""
    return _pace(kernel, tiling, _bundles(kernel), config)


def _bundles(kernel: Contraction) -> int:
    after = kernel.epilogue
    return len(compile_map(after).bundles) if after else 0


def _ranked(
    kernel: Contraction, scratch_bytes: int, config: Config
) -> list[tuple[tuple[float, float], Tiling]]:
    bundles, fitting = _bundles(kernel), tilings(kernel, scratch_bytes, config)
    # Its largest tile stands for the rest at first. The best are then counted tile by tile.
    likely = heapq.nsmallest(
        _LONG_LIST, fitting, key=lambda tiling: sum(_cost(kernel, tiling, bundles, config, False))
    )
    costs = ((_cost(kernel, tiling, bundles, config, True), tiling) for tiling in likely)
    return sorted(costs, key=lambda pair: sum(pair[0]))


def _cost(
    kernel: Contraction, tiling: Tiling, bundles: int, config: Config, edges: bool
) -> tuple[float, float]:
    """Returns a tiling's rough cycles, and the price of its traffic.

    The cycles are those of each tile's busiest unit, with what cannot overlap at either end.
    """
    (height, width, channels), (rows, cols, depth) = kernel.outputs.shape, tiling.outputs
    *others, images = kernel.batch or (1,)
    whole = _pace(kernel, tiling, bundles, config)
    if not edges:
        # An edge's tile takes its share of the time, but at least some.
        axes = ((height, rows), (width, cols))
        paces = [(math.prod((n / size + -(-n // size)) / 2 for n, size in axes), whole)]
    else:
        paces = [((height // rows) * (width // cols), whole)]
        for shape, count in (
            ((height % rows, cols, depth), width // cols),
            ((rows, width % cols, depth), height // rows),
            ((height % rows, width % cols, depth), 1),
        ):
            edge = dataclasses.replace(tiling, outputs=shape)
            paces += [(count, _pace(kernel, edge, bundles, config))] if all(shape) else []
    groups = -(-channels // config.cols) / -(-depth // config.cols)
    repeats = math.prod(others) * -(-images // tiling.images) * groups
    cycles = repeats * sum(count * pace.cycles for count, pace in paces) + whole.ends
    return cycles, repeats * sum(count * pace.traffic for count, pace in paces)


def _pace(kernel: Contraction, tiling: Tiling, bundles: int, config: Config) -> Pace:
    (height, width, channels), whole = tiling.outputs, kernel.outputs
    counts = [-(-size // part) for size, part in zip(whole.shape, tiling.outputs, strict=True)]
    slices = math.prod(-(-a // b) for a, b in zip(kernel.window.shape, tiling.taps, strict=True))
    groups, vectors = -(-channels // config.cols), tiling.images * height * width

    walk = tile_walk(kernel, tiling, config)
    multiply = groups * slices * kernel.terms * walk.cycles(tiling.images)
    weight_rows = slices * kernel.terms * walk.weight_rows
    weight_rows += isa.PARAMETER_ROWS * (not kernel.is_float)
    streamed = 0 if kernel.is_pushed else groups * weight_rows
    streamed *= kernel.weights.itemsize if kernel.is_float else 1
    streaming = streamed * depths.row_cycles(config) if streamed else groups * weight_rows
    beats = depths.row_drain(config, kernel.mode, min(channels, config.cols))
    drain = vectors * beats + _CHUNK
    after = 0
    if bundles:
        blocks = -(-height * width * channels // (vector.SUBLANES * config.vector_lanes))
        after = blocks * vector.SUBLANES * bundles + _VECTOR

    shapes = staged_shapes(kernel, tiling)
    if kernel.epilogue:  # its sums stay in the buffer
        del shapes["target"]
    views = {"source": kernel.source, "weights": kernel.weights}
    moves = {
        role: transfer_cycles(views.get(role, kernel.target), shape, role == "target", config)
        for role, shape in shapes.items()
    }
    ends = drain + after + sum(moves.values())
    turns = dict.fromkeys(moves, 1.0)  # that each is moved, for each tile
    turns["source"] = 1 / counts[2] if slices == 1 and not kernel.depthwise else slices
    turns["weights"] = 1 / math.prod(counts) if slices == counts[2] == 1 else slices
    moves = {role: cycles * turns[role] for role, cycles in moves.items()}
    feeding = max(multiply, streaming)
    held = max(after - 2 * feeding / groups, 0)  # both banks may fill while an epilogue runs
    if kernel.is_float and streaming > multiply:  # the weight FIFO then fills, and is soon emptied
        ahead = config.weight_fifo_rows * kernel.weights.itemsize * depths.row_cycles(config)
        held = max(held - min(ahead, streaming - multiply), 0)
    feeding += held
    working = max(feeding, groups * drain + _ACTIVATE + after)
    # Weights from the host cross the buffer's second port twice, and hold up its other users.
    moving = sum(moves.values()) + groups * vectors
    port = moving - _HIDDEN * (moving - working)
    shared = (streaming + sum(moves.values())) * config.shared_port
    busiest = max(working, port, shared, slices * DECODE) + moves.get("weights", 0) / 8
    host_bytes = sum(math.prod(shape) * turns[role] for role, shape in shapes.items())
    traffic = prices(config).of(streamed * config.cols, host_bytes)
    return Pace(
        busiest + slices * DECODE / 4, ends, max(moving, shared) * bool(moves), slices, traffic
    )


def array_cost(kernel: Contraction, images: int, size: YX, config: Config) -> tuple[float, float]:
    """Returns the cycles, and the price of the weights, for a part of a contraction's outputs.

    The part has `size` rows and columns, in all the channels, and is taken to wait for nothing.
    """
    channels = len(kernel.outputs.cs)
    beats = depths.row_drain(config, kernel.mode, min(channels, config.cols))
    lines = {limit.outputs for limit in windows.limits(config) if kernel.depthwise}
    costs = []
    for axis, longest in itertools.product((0, 1), {config.chunk_rows, *lines}):
        counts = [-(-size[axis] // min(longest, config.chunk_rows))]
        inner = -(-size[axis] // counts[0])
        counts.append(-(-size[1 - axis] // (config.chunk_rows // inner)))
        outer = -(-size[1 - axis] // counts[1])
        shared = min(images, config.chunk_rows // (outer * inner)) if counts == [1, 1] else 1
        box = (outer, inner, channels) if axis else (inner, outer, channels)
        walk = walk_of(kernel, box, kernel.window.shape, config)
        streamed = walk.weight_rows + isa.PARAMETER_ROWS
        streaming = streamed * depths.row_cycles(config)
        each = max(walk.cycles(shared), streaming, shared * outer * inner * beats + _CHUNK)
        both = each, prices(config).of(streamed * config.cols, 0)
        costs.append([n * images / shared * math.prod(size) / (outer * inner) for n in both])
    cycles, traffic = (n * kernel.terms * -(-channels // config.cols) for n in min(costs, key=sum))
    return cycles, traffic


def transfer_cycles(image: View, shape: Shape, stores: bool, config: Config) -> float:
    """Returns the cycles to move `shape` rows, columns and bytes of an image on the host."""
    rows, cols, depth = shape
    is_dense = depth == steps_of(image)[1]
    runs, length = (rows, cols * depth) if is_dense else (rows * cols, depth)
    beats = length / config.host_port_bytes
    moving = max(beats * float(config.host_pace), beats + _STORE_ROW * stores)
    if config.bursts_in_flight:
        waits = math.ceil(beats / depths.BURST_BEATS) * config.host_latency
        moving = max(moving, (moving + waits) / config.bursts_in_flight)
    return runs * max(moving, _DMA_ROW, config.host_latency / depths.HOST_READS) if depth else 0
