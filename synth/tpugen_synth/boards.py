"""Describes the boards. docs/boards.md shows how to add one."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from ipaddress import AddressValueError, IPv4Address
from typing import Any

from amaranth.build import Platform
from amaranth_boards.arty_a7 import ArtyA7_100Platform
from amaranth_boards.ecpix5 import ECPIX585Platform
from amaranth_boards.ulx3s import ULX3S_25F_Platform, ULX3S_85F_Platform

from tpugen.spec import link
from tpugen.spec.config import KIB, PRESETS, Config, check_names, unknown_name
from tpugen.spec.errors import InputError
from tpugen_hdl.uart.shell import on_chip_speed
from tpugen_synth.drams import DRAMS
from tpugen_synth.platforms import TangNano20kPlatform
from tpugen_synth.resources import Resources

_BAUD_TOLERANCE = 0.02
_FLOAT_MHZ = 50
_MHZ = range(5, 401)
_OF_MEMORY = {"shared_port", "host_bandwidth", "host_latency", "weight_bandwidth", "weight_latency"}


@dataclass(frozen=True)
class Board:
    """Describes an FPGA board: its chip, its clock, its memory and its link to the host.

    `platform` needs a default clock and a `uart` resource. Any LEDs show the board's state.
    """

    name: str
    platform: Callable[[], Platform]
    chip: Resources
    clock_mhz: int
    preset: str  # the core that it gets unless another is asked for
    ram_bytes: int  # on the chip, for weights, program, input and output, unless there is `dram`
    loader_name: str  # as `openFPGALoader --list-boards` gives it
    baud: int = link.MAX_BAUD
    seed: int = 1  # of a placement that routes; some leave the router stuck for hours
    dram: str | None = None  # the chip, by its name in LiteDRAM
    address: str | None = None  # IPv4, of its Ethernet port

    def __post_init__(self) -> None:
        if self.clock_mhz not in _MHZ:
            raise InputError(
                f"the clock must be from {_MHZ[0]} to {_MHZ[-1]} MHz, not {self.clock_mhz}"
            )
        if self.dram is not None and self.dram not in DRAMS:
            raise unknown_name("DRAM", self.dram, DRAMS)
        self._check_baud()
        if self.address is not None:
            self._check_address(self.address)

    @property
    def config(self) -> Config:
        """Returns the configuration of the board's preset core, with the board's RAM and clock."""
        return Config.preset(self.preset, **self.memory_settings)

    @property
    def memory_bytes(self) -> int:
        """Returns the size of the board's DRAM, or of its on-chip RAM if it has no DRAM."""
        return DRAMS[self.dram].size if self.dram else self.ram_bytes

    @property
    def ram_speed(self) -> dict[str, int]:
        """Returns the RAM's bandwidth in MB/s, and its latency in the core's cycles.

        The shell tells the host the same figures.
        """
        if not self.dram:
            return on_chip_speed(self.ram_bytes)
        dram = DRAMS[self.dram]
        latency = -(-dram.latency_ns * self.clock_mhz // 1000)
        return {"ram_bandwidth": dram.bandwidth, "ram_latency": latency}

    @property
    def memory_settings(self) -> dict[str, int]:
        """Returns the `Config` settings with which the cycle model follows the board's RAM."""
        return link.ram_settings({"clock_hz": self.clock_mhz * 1_000_000, **self.ram_speed})

    def with_memory(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Returns those `Config` settings laid over the board's own for its RAM and its clock."""
        check_names(settings)
        floats = (PRESETS[settings.get("preset", "default")] | dict(settings)).get("bf16")
        return self.clocked_for(Config(bf16=int(bool(floats)))).memory_settings | dict(settings)

    @property
    def divisor(self) -> int:
        """Returns the number of clock cycles in one bit on the serial line."""
        return round(self.clock_mhz * 1e6 / self.baud)

    def clock_for(self, config: Config) -> int:
        """Returns the clock in MHz for that core on this board.

        A core with floating point has longer paths, and gets a slower clock.
        """
        return min(self.clock_mhz, _FLOAT_MHZ) if config.bf16 else self.clock_mhz

    def clocked_for(self, config: Config, clock_mhz: int | None = None) -> "Board":
        """Returns a copy of the board at `clock_mhz`, or else at the clock for that core."""
        clock_mhz = self.clock_for(config) if clock_mhz is None else clock_mhz
        return dataclasses.replace(self, clock_mhz=clock_mhz)

    def _check_baud(self) -> None:
        """Refuses a baud rate that the core's clock or an FTDI chip's 3 MHz cannot come near."""
        if not link.MIN_BAUD <= self.baud <= link.MAX_BAUD:
            raise InputError(
                f"baud must be from {link.MIN_BAUD} to {link.MAX_BAUD}, not {self.baud}"
            )
        eighths = 8 * link.MAX_BAUD / self.baud
        divisors = (8, 12, max(round(eighths), 16))
        adapter = 8 * link.MAX_BAUD / min(divisors, key=lambda divisor: abs(divisor - eighths))
        if abs(adapter / self.baud - 1) > _BAUD_TOLERANCE:
            raise InputError(
                f"an FTDI adapter cannot make {self.baud} baud; the nearest is {adapter:.0f}"
            )
        own = self.clock_mhz * 1e6 / max(self.divisor, link.MIN_DIVISOR)
        if abs(own / adapter - 1) > _BAUD_TOLERANCE:
            raise InputError(
                f"{self.name} cannot make {self.baud} baud from {self.clock_mhz} MHz; "
                f"the nearest is {own:.0f}, so choose another baud or clock"
            )

    def _check_address(self, text: str) -> None:
        if not self.dram:
            raise InputError(f"Ethernet takes its clock from the DRAM, and {self.name} has none")
        try:
            address = IPv4Address(text)
        except AddressValueError as error:
            raise InputError(f"the board's address must be an IPv4 one: {error}") from None
        if address.is_loopback or address.is_multicast or address.is_reserved or not int(address):
            raise InputError(f"{address} cannot be the address of a board")


_ECP5_85F = Resources(luts=83_640, ffs=83_640, dsps=156, brams=208)
_ECP5_25F = Resources(luts=24_288, ffs=24_288, dsps=28, brams=56)
_GW2AR_18 = Resources(luts=20_736, ffs=15_552, dsps=96, brams=46)  # in 9×9 multipliers
_ARTIX_100 = Resources(luts=63_400, ffs=126_800, dsps=240, brams=270)  # in RAMs of 18 kbit
_SDRAM, _DDR3 = "MT48LC16M16", "MT41K256M16"
_LINK_LOCAL = "169.254.84.80"  # which no router passes on

_ECPIX5 = Board(
    *("ecpix5-85", ECPIX585Platform, _ECP5_85F, 120, "default", 288 * KIB, "ecpix5"),
    seed=3,
    dram=_DDR3,
    address=_LINK_LOCAL,
)
BOARDS = {
    board.name: board
    for board in (
        Board(
            "ulx3s-85f",
            ULX3S_85F_Platform,
            _ECP5_85F,
            90,
            "compact",
            288 * KIB,
            "ulx3s",
            dram=_SDRAM,
        ),
        _ECPIX5,
        dataclasses.replace(_ECPIX5, name="ecpix5-85-r03", loader_name="ecpix5_r03"),
        Board(
            "ulx3s-25f", ULX3S_25F_Platform, _ECP5_25F, 75, "small", 64 * KIB, "ulx3s", dram=_SDRAM
        ),
        Board("tang-nano-20k", TangNano20kPlatform, _GW2AR_18, 81, "nano", 48 * KIB, "tangnano20k"),
        Board(
            "arty-a7-100", ArtyA7_100Platform, _ARTIX_100, 100, "default", 384 * KIB, "arty_a7_100t"
        ),
    )
}


def on_board(settings: Mapping[str, Any], board: str | None, memory: str | None) -> dict[str, Any]:
    """Returns the settings with those of a board's RAM added.

    The board is the one that `memory` names, or else `board` if the settings describe no memory.
    """
    if memory is None and not settings.keys() & _OF_MEMORY:
        memory = board
    return dict(settings) if memory is None else find_board(memory).with_memory(settings)


def find_board(board: str | Board) -> Board:
    if isinstance(board, Board):
        return board
    if board not in BOARDS:
        raise unknown_name("board", board, BOARDS)
    return BOARDS[board]
