"""Makes random transfers and stands in for the sequencer, in the benches of both DMAs."""

from collections import deque
from collections.abc import Iterator

from tpugen.spec import isa
from tpugen.spec.encoding import encode
from tpugen.spec.faults import Cause
from tpugen.spec.registers import PAGE_BYTES
from tpugen_cosim.benches.block import Block

WINDOW_BYTES = 4 * PAGE_BYTES


class Transfers:
    """Feeds a DMA, and lists the (host, buffer) address of each byte that it must move."""

    def __init__(self, dma: Block, kind: type[isa.Transfer]) -> None:
        self._dma = dma
        ops = [kind(host=PAGE_BYTES - 16, length=64), *(self._random(kind) for _ in range(40))]
        self._waiting = deque(ops)
        self.moves = [move for op in ops for move in _moves(op)]
        self._unfinished = deque(op.planes * op.rows * op.length for op in ops)
        self._finished_bytes = 0

    def _random(self, kind: type[isa.Transfer]) -> isa.Transfer:
        between, size = self._dma.between, self._dma.config.buffer_bytes
        rows, planes = between(1, 3), between(1, 3)
        length = between(1, min(400 if self._dma.chance(0.3) else 20, size // (rows * planes)))
        return kind(
            host=between(PAGE_BYTES - 300, PAGE_BYTES + 300),
            address=between(0, size - planes * rows * length),
            length=length,
            rows=rows,
            row_stride=between(0, 500),
            planes=planes,
            plane_stride=between(0, 2000),
        )

    def __bool__(self) -> bool:
        return bool(self._unfinished)

    def inputs(self) -> dict[str, object]:
        code = encode(self._waiting[0], self._dma.config) if self._waiting else 0
        return {"control_instruction_valid": bool(code), "control_instruction_payload": code}

    def observe(self, moved_bytes: int) -> None:
        assert self._dma["control_fault"] == Cause.NONE
        if self._dma.fires("control_instruction"):
            self._waiting.popleft()
        if self._dma["control_done"]:
            self._finished_bytes += self._unfinished.popleft()
            assert moved_bytes >= self._finished_bytes, "done before its last byte had moved"


def _moves(op: isa.Transfer) -> Iterator[tuple[int, int]]:
    for number in range(op.planes * op.rows * op.length):
        (plane, row), byte = divmod(number // op.length, op.rows), number % op.length
        yield op.host + plane * op.plane_stride + row * op.row_stride + byte, op.address + number
