"""Whether a core fits a board, from a rough model that needs no synthesis."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator

from tpugen.spec.config import OPTIONS, Config
from tpugen.spec.errors import InputError
from tpugen.spec.link import RAM_WORD_BYTES
from tpugen_synth.drams import DRAMS
from tpugen_synth.families import Family, Gowin
from tpugen_synth.resources import NAMES, Resources

_BLOCK_BYTES, _BLOCK_WORDS, _BLOCK_BITS = 2048, 512, 36
_LUT_RAM_WORDS = 64  # Yosys makes a shallower memory of LUTs
_ERROR = 0.1  # of the model's LUTs and flip-flops

# Rounded from the blocks in the boards' reports.
_CONTROL = Resources(luts=4_600, ffs=5_000, dsps=2, brams=1)
_OFFSET_BIT = Resources(luts=120, ffs=50)
_QUEUES = (Resources(luts=2_700), Resources(brams=47))  # without `save_luts`, and with it
_PE = (Resources(luts=28, ffs=76, dsps=1), Resources(luts=650, ffs=330, dsps=1))  # by `bf16`
_LENDING = Resources(luts=55, ffs=40)
_COLUMN = (Resources(luts=380, ffs=380), Resources(luts=1_600, ffs=900))  # by `bf16`
_BANK = Resources(luts=130, ffs=90)
_LANE = (  # by `serial_rescale`
    Resources(luts=1_450, ffs=1_050, dsps=8, brams=1),
    Resources(luts=800, ffs=700, dsps=2, brams=1),
)
_VECTOR_LANE = Resources(luts=9_000, ffs=4_000, dsps=14)
_SPARSE = Resources(luts=6_000, ffs=4_000, dsps=7)
_CONTROLLERS = {"sdram": Resources(luts=1_900, ffs=1_000), "ddr3": Resources(luts=3_500, ffs=1_800)}
_ETHERNET = Resources(luts=5_000, ffs=2_700, brams=3)


def require_fit(family: Family, config: Config, measured: Resources | None = None) -> None:
    """Without a `measured` count it refuses only what the model's error cannot explain."""
    board, modelled = family.board, estimate(family, config)
    room = dataclasses.replace(board.chip, luts=round(board.chip.luts * family.usable_share))
    needed, about = measured or _scaled(modelled, 1 - _ERROR), "" if measured else "about "
    if config.cols > RAM_WORD_BYTES:
        cause = f"has more columns than the {RAM_WORD_BYTES} bytes of a word of the board's RAM"
    elif name := _shortage(needed, room):
        count, limit = getattr(measured or modelled, name), getattr(board.chip, name)
        cause = f"needs {about}{count:,} {NAMES[name]}, and the chip has {limit:,}"
        if count <= limit:
            cause += f", of which {room.luts:,} can be placed"
    else:
        return
    growth = max(needed.luts / modelled.luts, 1)
    fitting = [
        other
        for other in _other_arrays(config)
        if not _shortage(_scaled(estimate(family, other), growth), room)
    ]
    way_out = f"no array fits with these parameters; try `--board {board.name}` alone"
    if fitting:
        largest = max(fitting, key=lambda c: (c.rows * c.cols, min(c.rows, c.cols), c.rows))
        way_out = f"the largest array that fits is {largest.array}"
    raise InputError(f"on {board.name}, {config} {cause}; {way_out}")


def estimate(family: Family, config: Config) -> Resources:
    board, floats = family.board, config.bf16
    rows = config.rows + (config.has_ninth_row and not config.lends_multipliers)
    parts = [
        _CONTROL,
        _OFFSET_BIT * config.offset_bits,
        _QUEUES[config.save_luts],
        _PE[floats] * (rows * config.cols),
        _LENDING * (rows * config.cols * config.lends_multipliers),
        _COLUMN[floats] * config.cols,
        _BANK * config.banks,
        _LANE[config.serial_rescale] * config.lanes,
        _VECTOR_LANE * config.vector_lanes,
        _SPARSE * config.sparse,
        Resources(brams=math.ceil(config.buffer_bytes / config.banks / _BLOCK_BYTES))
        * config.banks,
        _memory(32, config.chunk_rows) * (2 * config.cols),
        _memory(8 * config.fifo_row_bytes, config.weight_fifo_rows),
        _memory(8 * config.host_port_bytes, config.dma_fifo_words),
        _ETHERNET * bool(board.address),
    ]
    if board.dram:
        parts.append(_CONTROLLERS[DRAMS[board.dram].resource])
    else:
        parts.append(Resources(brams=board.ram_bytes // _BLOCK_BYTES))
    if isinstance(family, Gowin):  # its long queues are blocks, and a wide product is two DSPs
        wide = _LANE[config.serial_rescale].dsps * config.lanes
        parts.append(Resources(dsps=wide - 1, brams=4))
    return sum(parts, Resources())


def _memory(bits: int, words: int) -> Resources:
    if words <= _LUT_RAM_WORDS:
        return Resources(luts=6 * math.ceil(bits / 4) * math.ceil(words / 16))
    return Resources(brams=math.ceil(bits / _BLOCK_BITS) * math.ceil(words / _BLOCK_WORDS))


def _scaled(used: Resources, factor: float) -> Resources:
    return Resources(round(used.luts * factor), round(used.ffs * factor), used.dsps, used.brams)


def _shortage(needed: Resources, limits: Resources) -> str | None:
    return next((name for name in NAMES if getattr(needed, name) > getattr(limits, name)), None)


def _other_arrays(config: Config) -> Iterator[Config]:
    """At most twice as long as wide. What scaled with its array scales with these."""
    options = {name: getattr(config, name) for name in OPTIONS}
    scaled = Config(rows=config.rows, cols=config.cols, **options)
    chosen = {name: n for name, n in config.core.items() if n != getattr(scaled, name)} | options
    for rows, cols in itertools.product(
        range(1, 2 * RAM_WORD_BYTES + 1), range(1, RAM_WORD_BYTES + 1)
    ):
        if max(rows, cols) <= 2 * min(rows, cols):
            with contextlib.suppress(InputError):
                yield Config(**chosen | {"rows": rows, "cols": cols})
