"""Tests the reader that gathers weight rows from a bus of 8-byte words."""

from collections import deque
from typing import Any

from tpugen.spec.config import Config
from tpugen.spec.depths import BURST_BEATS
from tpugen.spec.isa import WORD_BYTES
from tpugen.spec.registers import PAGE_BYTES
from tpugen_cosim.benches.block import Block, bench
from tpugen_hdl.host.bus import Error
from tpugen_hdl.host.rows import RowReader

_BASE = (1 << 32) - PAGE_BYTES
_ROWS = 600


def design(config: Config) -> RowReader:
    return RowReader(config.cols, config.weight_pitch, WORD_BYTES)


@bench(cycles=100_000)
async def gathers_each_row_and_its_error(dut: Any) -> None:
    reader = await Block(dut, design).reset(base=_BASE)
    cols, pitch = reader.config.cols, reader.config.weight_pitch
    memory = reader.random.bytes(_ROWS * pitch)
    bad_words = {reader.between(0, len(memory) - 1) // WORD_BYTES for _ in range(60)}
    bad_rows = {word * WORD_BYTES // pitch for word in bad_words}
    bursts = deque((reader.between(0, _ROWS - 32), reader.between(1, 32)) for _ in range(20))
    wanted = deque(first + n for first, rows in bursts for n in range(rows))
    owed: deque[int] = deque()
    while wanted:
        first, rows = bursts[0] if bursts else (0, 0)
        word = owed.popleft() if owed and reader.chance(0.8) else None
        await reader.cycle(
            rows_valid=bool(bursts),
            rows_address=first,
            rows_beats=rows,
            bus_ready=reader.chance(0.5),
            bus_data_valid=word is not None,
            bus_data=0 if word is None else memory[word * WORD_BYTES :][:WORD_BYTES],
            bus_error=Error.COMPLETION_TIMEOUT if word in bad_words else Error.NONE,
        )
        if reader.fires("rows"):
            bursts.popleft()
        if reader.fires("bus"):
            start, beats = (reader["bus_address"] - _BASE) // WORD_BYTES, reader["bus_beats"]
            assert beats and start % BURST_BEATS + beats <= BURST_BEATS
            owed += range(start, start + beats)
        if reader["rows_data_valid"]:
            row = wanted.popleft()
            assert reader.bytes("rows_data") == memory[row * pitch :][:cols]
            assert reader["rows_error"] == Error.COMPLETION_TIMEOUT * (row in bad_rows)
    assert not owed
