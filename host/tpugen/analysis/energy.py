"""Energy from the counters, beside that of a SIMT core which does the same work."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tpugen.spec.config import Config, read_settings, unknown_name
from tpugen.spec.errors import InputError
from tpugen.spec.files import PathLike
from tpugen.spec.registers import Counters

_SUM_BYTES = 4
_MAX_PICOJOULES = 1e9


@dataclass(frozen=True)
class Energy:
    """Microjoules, by where they go."""

    tpu: dict[str, float]
    simt: dict[str, float]


def read_table(path: PathLike | None = None) -> dict[str, float]:
    """Picojoules for each operation. Those in the file at `path` replace ours."""
    table = read_settings(Path(__file__).with_name("energy.toml"))
    for name, value in ({} if path is None else read_settings(path)).items():
        if name not in table:
            raise unknown_name("operation", name, table)
        if type(value) not in (int, float) or not 0 <= value <= _MAX_PICOJOULES:
            raise InputError(f"{path}: {name} must be from 0 to 10^9 picojoules, not {value!r}")
        table[name] = value
    return table


def energy_of(counters: Counters, config: Config, table: Mapping[str, float]) -> Energy:
    cost = {name: picojoules / 1e6 for name, picojoules in table.items()}
    vectors, macs = counters.array_active, counters.macs
    host_bytes = counters.host_read_bytes + counters.host_write_bytes
    kind = "float_" * config.bf16
    # A lane is taken to add, multiply and move a word in each of its cycles.
    lane_cycles = counters.vector_active * config.vector_lanes
    buffer_bytes = vectors * config.rows * config.operand_bytes + 4 * lane_cycles + host_bytes
    shared = {
        "arithmetic": macs * (cost[f"{kind}multiply"] + cost[f"{kind}add"])
        + lane_cycles * (cost["vector_multiply"] + cost["float_add"]),
        "buffer": buffer_bytes * cost["buffer_byte"],
        "weight memory": counters.weight_bytes * cost["weight_memory_byte"],
        "host memory": host_bytes * cost["host_memory_byte"],
    }
    # For each MAC a PE latches the activation, the product and the partial sum.
    pe_bytes = 2 + 4 + 4 if config.bf16 else (8 + 16 + 15 + config.rows.bit_length()) / 8
    tpu = {
        "registers": macs * pe_bytes * cost["pe_register_byte"],
        "accumulators": vectors * config.cols * 2 * _SUM_BYTES * cost["accumulator_byte"],
    }
    # A SIMT core's MAC reads both operands and the sum, and writes the sum.
    simt_bytes = 2 * config.operand_bytes + 2 * _SUM_BYTES
    simt = {"registers": macs * simt_bytes * cost["register_file_byte"], "accumulators": 0.0}
    return Energy(tpu | shared, simt | shared)
