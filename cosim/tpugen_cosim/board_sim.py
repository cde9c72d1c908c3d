"""Provides the `board-sim` device: a board's top level under Verilator, behind its connectors."""

from tpugen.runtime.board_device import BoardDevice
from tpugen.spec import link
from tpugen.spec.config import KIB, Config
from tpugen.spec.errors import InputError
from tpugen_cosim.board_ports import SimulatedNetwork, SimulatedPort
from tpugen_cosim.native import BOARD_HARNESS, LITEX_WAIVERS, simulator
from tpugen_cosim.sources import board_verilog
from tpugen_synth.boards import Board, find_board

PRELOADED_BYTES = 32 * KIB


def simulated_port(
    board: Board, config: Config, divisor: int = link.MIN_DIVISOR, *, ethernet: bool = False
) -> SimulatedPort:
    verilog = board_verilog(board, config, divisor)
    program = simulator(board.name, verilog, BOARD_HARNESS, *LITEX_WAIVERS)
    return (SimulatedNetwork if ethernet else SimulatedPort)(program, board, divisor)


class BoardSim(BoardDevice):
    """Simulates a board, with models in place of the PLLs, the DRAM chip and the Ethernet PHY.

    Unless `real_baud` is set, the UART takes 4 clocks a bit, and large transfers go straight to the
    DRAM.
    """

    def __init__(
        self,
        config: Config | None,
        *,
        board: str | Board = "ulx3s-85f",
        real_baud: bool = False,
        ethernet: bool = False,
    ) -> None:
        config = config or find_board(board).config
        chosen = find_board(board).clocked_for(config)
        if ethernet and not chosen.address:
            raise InputError(f"{chosen.name} has no Ethernet port")
        divisor = chosen.divisor if real_baud else link.MIN_DIVISOR
        self._preloads = bool(chosen.dram) and not real_baud
        self.port = simulated_port(chosen, config, divisor, ethernet=ethernet)
        super().__init__(self.port)

    def _read_ram(self, address: int, size: int) -> bytes:
        if self._goes_straight(address, size):
            return self.port.inspect(address, size)
        return super()._read_ram(address, size)

    def _write_ram(self, address: int, data: bytes) -> None:
        if self._goes_straight(address, len(data)):
            return self.port.preload(address, data)
        return super()._write_ram(address, data)

    def _goes_straight(self, address: int, size: int) -> bool:
        is_large = PRELOADED_BYTES <= size <= self.shell["ram_bytes"] - address
        if straight := self._preloads and is_large:
            self.link.read(address, 1)  # which every earlier write precedes
        return straight
