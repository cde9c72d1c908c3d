"""The boards. docs/boards.md shows how to add one."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from amaranth.build import Platform
from amaranth_boards.ecpix5 import ECPIX585Platform
from amaranth_boards.icebreaker import ICEBreakerPlatform
from amaranth_boards.ulx3s import ULX3S_25F_Platform, ULX3S_85F_Platform

from tpugen.spec import link
from tpugen.spec.config import KIB, Config, unknown_name
from tpugen.spec.errors import InputError
from tpugen_synth.resources import Resources

_BAUD_TOLERANCE = 0.02
_FLOAT_MHZ = 50


@dataclass(frozen=True)
class Board:
    """`platform` needs a default clock, a `uart` resource, and `led` or `rgb_led` ones."""

    name: str
    platform: Callable[[], Platform]
    chip: Resources
    clock_mhz: int
    preset: str  # the core that it gets unless another is asked for
    ram_bytes: int  # for weights, program, input and output
    loader_name: str  # as `openFPGALoader --list-boards` gives it
    baud: int = link.MAX_BAUD
    seed: int = 1  # of a placement that routes; some leave the router stuck for hours

    @property
    def config(self) -> Config:
        return Config.preset(self.preset)

    @property
    def divisor(self) -> int:
        """Clocks in a bit."""
        return round(self.clock_mhz * 1e6 / self.baud)

    def clocked_for(self, config: Config) -> "Board":
        """A core with floating point has longer paths, and gets a slower clock."""
        if not config.bf16 or self.clock_mhz <= _FLOAT_MHZ:
            return self
        return dataclasses.replace(self, clock_mhz=_FLOAT_MHZ).at_baud(self.baud)

    def at_baud(self, baud: int) -> "Board":
        if not link.MIN_BAUD <= baud <= link.MAX_BAUD:
            raise InputError(f"baud must be from {link.MIN_BAUD} to {link.MAX_BAUD}, not {baud}")
        board = dataclasses.replace(self, baud=baud)
        nearest = self.clock_mhz * 1e6 / max(board.divisor, link.MIN_DIVISOR)
        if abs(nearest / baud - 1) > _BAUD_TOLERANCE:
            raise InputError(
                f"{self.name} cannot make {baud} baud from {self.clock_mhz} MHz; "
                f"the nearest is {nearest:.0f}"
            )
        return board


_ECP5_85F = Resources(luts=83_640, ffs=83_640, dsps=156, brams=208)
_ECP5_25F = Resources(luts=24_288, ffs=24_288, dsps=28, brams=56)
_ICE40_UP5K = Resources(luts=5280, ffs=5280, dsps=8, brams=30)

BOARDS = {
    board.name: board
    for board in (
        Board("ulx3s-85f", ULX3S_85F_Platform, _ECP5_85F, 75, "default", 288 * KIB, "ulx3s"),
        Board("ecpix5-85", ECPIX585Platform, _ECP5_85F, 75, "default", 288 * KIB, "ecpix5", seed=2),
        Board("ulx3s-25f", ULX3S_25F_Platform, _ECP5_25F, 60, "small", 64 * KIB, "ulx3s"),
        Board(
            "icebreaker", ICEBreakerPlatform, _ICE40_UP5K, 12, "tiny", 128 * KIB, "ice40_generic"
        ),
    )
}


def find_board(board: str | Board) -> Board:
    if isinstance(board, Board):
        return board
    if board not in BOARDS:
        raise unknown_name("board", board, BOARDS)
    return BOARDS[board]
