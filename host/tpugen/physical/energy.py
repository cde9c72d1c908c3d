"""Estimates energy from what each unit did, beside that of a SIMT core doing the same work."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tpugen.physical.area import Area, area_of
from tpugen.spec import cmem, isa, latencies, sparse, windows
from tpugen.spec.config import KIB, MIB, Config, read_settings, unknown_name
from tpugen.spec.errors import InputError
from tpugen.spec.files import PathLike
from tpugen.timing import Cost

Table = Mapping[str, float]
# The parts that are gates and flip-flops at work, and neither memories nor the clock.
LOGIC = ("arithmetic", "registers", "activation", "vector unit", "SparseCore", "control")

_OURS: Table = read_settings(Path(__file__).with_name("energy.toml"))
_FIXED_COSTS = ("buffer_byte", "accumulator_byte")
_MAX_PICOJOULES = 1e9
_SUM_BYTES = 4
_ADDRESS_ADDS = 4  # for each vector: along and across its image, its bank's row, and its sum's
_ADDRESS_BYTES = 16  # of registers that carry those
_COLUMN_STAGES = 4  # registers that a sum passes as an accumulator adds it
_READ_STAGES = 2  # and the bytes of all the buffer's banks, for each vector
_DMA_STAGES = 4  # registers between a port and the buffer
_DECODE_STAGES = 8  # and between the host's port and an instruction's unit


@dataclass(frozen=True)
class Energy:
    """Holds the microjoules that the TPU and a SIMT core take, by where they go."""

    tpu: dict[str, float]
    simt: dict[str, float]

    @property
    def total(self) -> float:
        return sum(self.tpu.values())


def read_table(path: PathLike | None = None) -> dict[str, float]:
    """Returns the picojoules of each operation. Those in the file at `path` replace our own."""
    table, names = dict(_OURS), [*_OURS, *_FIXED_COSTS]
    for name, value in ({} if path is None else read_settings(path)).items():
        if name not in names:
            raise unknown_name("operation", name, names)
        if type(value) not in (int, float) or not 0 <= value <= _MAX_PICOJOULES:
            raise InputError(f"{path}: {name} must be from 0 to 10^9 picojoules, not {value!r}")
        table[name] = value
    return table


class OnChip(NamedTuple):
    """Counts the bytes that were read from each memory on the chip, or written to it."""

    buffer: int
    weight_fifo: int
    accumulated: int
    drained: int


def on_chip_bytes(cost: Cost, config: Config) -> OnChip:
    host_bytes = cost.host_read_bytes + cost.host_write_bytes
    return OnChip(
        buffer=cost.buffer_bytes + host_bytes + _sparse_bytes(cost, config) + 2 * cost.sent_bytes,
        weight_fifo=2 * cost.tile_rows * config.fifo_row_bytes,
        accumulated=cost.array_active * config.cols * 2 * _SUM_BYTES,
        drained=cost.sums * _SUM_BYTES,
    )


def _sparse_bytes(cost: Cost, config: Config) -> int:
    return cost.indexing * sparse.word_bytes(config)  # as if it moved a word in each cycle


def energy_of(cycles: int, cost: Cost, config: Config, table: Table = _OURS) -> Energy:
    host_bytes = cost.host_read_bytes + cost.host_write_bytes
    sparse_bytes, moved = _sparse_bytes(cost, config), on_chip_bytes(cost, config)
    accessed, cmem_bytes = moved.buffer, cost.cmem_read_bytes + cost.cmem_write_bytes
    stages = accessed * config.buffer_latency + host_bytes * _DMA_STAGES
    stages += cost.words * isa.WORD_BYTES * _DECODE_STAGES
    stages += cost.array_active * (_ADDRESS_BYTES + config.banks * _READ_STAGES)
    fifo_bytes = config.weight_fifo_rows * config.fifo_row_bytes
    register, sram = table["pe_register_byte"], functools.partial(sram_byte, table)
    accumulator = table.get("accumulator_byte", sram(config.chunk_rows * _SUM_BYTES))
    lane_cycle = table["vector_multiply"] + table["float_add"] + 3 * _SUM_BYTES * register
    shared = {
        "arithmetic": _arithmetic(cost, config, table),
        "activation": _activation(cost, config, table) + moved.drained * accumulator,
        "vector unit": cost.vector_active * config.vector_lanes * lane_cycle,
        "SparseCore": sparse_bytes * (table["float_add"] / 4 + 2 * sram(4 * sparse.RING_WORDS)),
        "control": stages * register + cost.array_active * _ADDRESS_ADDS * table["add"],
        "buffer": accessed * table.get("buffer_byte", sram(config.buffer_bytes)),
        **(
            {"CMEM": cmem_bytes * sram(config.cmem_bytes // cmem.BANKS)}
            if config.cmem_bytes
            else {}
        ),
        "weight FIFO": moved.weight_fifo * sram(fifo_bytes),
        "weight memory": (cost.weight_bytes + cost.weight_write_bytes)
        * table["weight_memory_byte"],
        "host memory": host_bytes * table["host_memory_byte"],
        "links": cost.sent_bytes * table["link_byte"],
        **{
            name: cycles * each
            for name, each in at_rest(area_of(config), config.clock_mhz, table).items()
        },
    }
    tpu = {
        "registers": _array_bits(cost, config) / 8 * register,
        "accumulators": moved.accumulated * accumulator,
    }
    # A SIMT core's MAC reads both operands and the sum, and writes the sum.
    simt_bytes = cost.macs * (2 + 2 * _SUM_BYTES) + 2 * cost.bf16_macs
    simt = {"registers": simt_bytes * table["register_file_byte"], "accumulators": 0.0}
    return Energy(*({name: pj / 1e6 for name, pj in (own | shared).items()} for own in (tpu, simt)))


def sram_byte(table: Table, nbytes: int) -> float:
    """Returns the picojoules to access a byte in an SRAM of `nbytes`.

    No memory is cheaper than a register.
    """
    place = math.log(nbytes / (8 * KIB), MIB / (8 * KIB))
    small, large = table["sram_8k_byte"], table["sram_1m_byte"]
    on_curve = small * (large / small) ** place if small and large else max(small, large)
    return max(on_curve, table["pe_register_byte"])


def _arithmetic(cost: Cost, config: Config, table: Table) -> float:
    """Returns the picojoules of the MACs. A core with bf16 adds all its products in fp32."""
    return (
        (cost.macs - cost.bf16_macs - cost.fp8_macs) * table["multiply"]
        + cost.bf16_macs * table["float_multiply"]
        + cost.fp8_macs * table["fp8_multiply"]
        + cost.macs * table["float_add" if config.bf16 else "add"]
    )


def _array_bits(cost: Cost, config: Config) -> float:
    """Returns the bits that the array's registers take in.

    Those registers are in the PEs, the skew and the accumulators' adders.
    """
    rows, cols, latency = config.rows, config.cols, config.sum_latency
    operand, product, total = (16, 32, 32) if config.bf16 else (8, 16, 15 + rows.bit_length())
    each_mac: float = operand + product + total * latency
    each_mac += (rows - 1) / 2 * latency * operand / cols + (cols - 1) / 2 * total / rows
    # A weight passes every row of its column, and a depthwise sample is skewed for each segment.
    each_weight = operand * (rows * latency + (cols - 1) / 2 + 2)
    each_sample = operand * windows.segments(config.taps) * ((cols - 1) / 2 + 2)
    passing = cost.tile_rows * each_weight + cost.depthwise_reads * each_sample
    passing += cost.array_active * _COLUMN_STAGES * 8 * _SUM_BYTES
    return cost.macs * each_mac + cols * passing


def _activation(cost: Cost, config: Config, table: Table) -> float:
    """Returns the picojoules of the activation unit.

    Nothing holds an idle lane still, so it rescales the sums that the array is adding up.
    """
    rescales = max(cost.rescales, cost.array_active * config.lanes)
    word = _SUM_BYTES * table["pe_register_byte"]
    rescale = table["rescale_multiply"] + 2 * table["add"] + 2 * latencies.RESCALE * word
    look_up = _SUM_BYTES * sram_byte(table, isa.TABLE_ENTRIES * isa.TABLE_ENTRY_BYTES)
    each_sum = table["add"] + latencies.BEAT_SUMS * word
    return cost.sums * each_sum + rescales * rescale + cost.table_reads * look_up


def at_rest(area: Area, clock_mhz: int, table: Table) -> dict[str, float]:
    """Returns the picojoules of the clock and of leakage in each cycle. The RTL gates no clock."""
    microwatts = area.logic_mm2 * table["logic_leakage_mm2"]
    microwatts += area.memory_bits * table["sram_leakage_bit"]
    return {"clock": area.ffs * table["clock_flip_flop"], "leakage": microwatts / clock_mhz}


class Prices(NamedTuple):
    """Holds the cycles that the compiler would spend to save a byte of traffic."""

    weight_byte: float = 0
    host_byte: float = 0

    def of(self, weight_bytes: float, host_bytes: float) -> float:
        return weight_bytes * self.weight_byte + host_bytes * self.host_byte


def prices(config: Config) -> Prices:
    if not config.save_energy:
        return Prices()
    cycle = sum(at_rest(area_of(config), config.clock_mhz, _OURS).values())
    return Prices(_OURS["weight_memory_byte"] / cycle, _OURS["host_memory_byte"] / cycle)
