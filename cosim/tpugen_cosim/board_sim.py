"""The `board-sim` device: a board's own top level under Verilator, behind its UART pins."""

from pathlib import Path

from tpugen.runtime.board_device import BoardDevice
from tpugen.spec import link
from tpugen.spec.config import Config
from tpugen_cosim.child import Child
from tpugen_cosim.native import UART_HARNESS, simulator
from tpugen_cosim.sources import board_verilog
from tpugen_synth.boards import Board, find_board


class SimulatedPort:
    """A reply is complete as soon as its request has been sent. `clocks` counts all so far."""

    name, timeout = "the simulated board", 1.0

    def __init__(self, program: Path, divisor: int) -> None:
        self._child = Child(program, divisor)
        self._arrived, self.clocks = b"", 0

    def send(self, data: bytes) -> None:
        self._arrived += self._child.receive(self._child.ask(len(data), data=data))
        self.clocks = self._child.word()

    def receive(self) -> bytes:
        arrived, self._arrived = self._arrived, b""
        return arrived

    def close(self) -> None:
        self._child.close()


def simulated_port(board: Board, config: Config, divisor: int = link.MIN_DIVISOR) -> SimulatedPort:
    verilog = board_verilog(board, config, divisor)
    return SimulatedPort(simulator(board.name, [verilog], UART_HARNESS), divisor)


class BoardSim(BoardDevice):
    """Only the PLL is replaced, and the link runs at 4 clocks a bit unless `real_baud`."""

    def __init__(
        self, config: Config | None, *, board: str | Board = "ulx3s-85f", real_baud: bool = False
    ) -> None:
        config = config or find_board(board).config
        chosen = find_board(board).clocked_for(config)
        divisor = chosen.divisor if real_baud else link.MIN_DIVISOR
        self.port = simulated_port(chosen, config, divisor)
        super().__init__(self.port)
