"""Decides whether a core fits a board from the model of its area, which needs no synthesis."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator

from tpugen.physical.area import area_of
from tpugen.spec.config import OPTIONS, Config
from tpugen.spec.errors import InputError
from tpugen.spec.link import RAM_WORD_BYTES
from tpugen_synth.drams import DRAMS
from tpugen_synth.families import Family, Gowin
from tpugen_synth.resources import NAMES, Resources

_BLOCK_BYTES = 2048
_ERROR = 0.1  # of the model's LUTs and flip-flops

# What a whole board takes beyond the model's core, rounded from the boards' reports.
_SHELL = Resources(luts=900, ffs=200, brams=1)
_CONTROLLERS = {"sdram": Resources(luts=1_900, ffs=1_000), "ddr3": Resources(luts=3_500, ffs=1_800)}
_ETHERNET = Resources(luts=5_000, ffs=2_700, brams=3)


def fits(family: Family, config: Config) -> bool:
    """Returns whether the core fits the board, according to the model of its area."""
    has_room = not _shortage(estimate(family, config), _room(family))
    return has_room and config.cols <= RAM_WORD_BYTES


def _room(family: Family) -> Resources:
    chip = family.board.chip
    return dataclasses.replace(chip, luts=round(chip.luts * family.usable_share))


def require_fit(family: Family, config: Config, measured: Resources | None = None) -> None:
    """Raises `InputError` if the core does not fit the board.

    Without a `measured` count, it refuses only a shortage that the model's error cannot explain.
    """
    board, modelled, room = family.board, estimate(family, config), _room(family)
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
    board, core = family.board, area_of(config)
    parts = [
        Resources(round(core.luts * family.luts_a_lut4), core.ffs, core.dsps, core.brams),
        _SHELL,
        _ETHERNET * bool(board.address),
    ]
    if board.dram:
        parts.append(_CONTROLLERS[DRAMS[board.dram].resource])
    else:
        parts.append(Resources(brams=board.ram_bytes // _BLOCK_BYTES))
    if isinstance(family, Gowin):  # its long queues are blocks, and a wide product is two DSPs
        wide = core.dsps - config.rows * config.cols
        parts.append(Resources(dsps=wide - 3, brams=4))
    return sum(parts, Resources())


def _scaled(used: Resources, factor: float) -> Resources:
    return Resources(round(used.luts * factor), round(used.ffs * factor), used.dsps, used.brams)


def _shortage(needed: Resources, limits: Resources) -> str | None:
    return next((name for name in NAMES if getattr(needed, name) > getattr(limits, name)), None)


def _other_arrays(config: Config) -> Iterator[Config]:
    """Yields the configuration with other arrays, each at most twice as long as it is wide.

    The parameters that scaled with the original array scale with each new one.
    """
    options = {name: getattr(config, name) for name in OPTIONS}
    scaled = Config(rows=config.rows, cols=config.cols, **options)
    chosen = {name: n for name, n in config.core.items() if n != getattr(scaled, name)} | options
    for rows, cols in itertools.product(
        range(1, 2 * RAM_WORD_BYTES + 1), range(1, RAM_WORD_BYTES + 1)
    ):
        if max(rows, cols) <= 2 * min(rows, cols):
            with contextlib.suppress(InputError):
                yield Config(**chosen | {"rows": rows, "cols": cols})
