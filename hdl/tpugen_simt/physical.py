"""Models the SIMT core's energy from its counters, by the same table and rules as the TPU's."""

from tpugen.physical.area import Area, logic_mm2
from tpugen.physical.energy import Table, at_rest, sram_byte
from tpugen_simt import spec
from tpugen_simt.spec import Counters, SimtConfig

# Fitted to Yosys's results: for the core, each lane, each warp, and each crossing of the crossbars.
_LUTS = (5_500, 2_940, 100, 51)
_FLIP_FLOPS = (2_500, 660, 20, 0)
# The registers that each thing passes, as the TPU's pipelines are counted.
_OPERAND_STAGES = 2  # its collector, and the lane's first stage
_RESULT_STAGES = 4
_CONTROL_BYTES = 80  # an instruction's fields, summed over its stages
_PORT_STAGES = 4


def area_of(config: SimtConfig) -> Area:
    """Returns the area as far as the clock and leakage need it, so without block RAMs."""
    amounts = (1, config.lanes, config.warps, config.lanes * config.banks)
    luts, ffs = (
        sum(x * n for x, n in zip(each, amounts, strict=True)) for each in (_LUTS, _FLIP_FLOPS)
    )
    dsps = spec.DOT_MACS * config.lanes
    memory_bytes = spec.CODE_BYTES + _shared_and_stacks(config) + 32 * 4 * config.threads
    logic = logic_mm2({"lut": luts, "flip_flop": ffs, "wide_product": dsps})
    return Area(luts, ffs, dsps, brams=0, logic_mm2=logic, memory_bits=8 * memory_bytes)


def _shared_and_stacks(config: SimtConfig) -> int:
    return 4 * config.banks * config.bank_rows


def energy_of(
    counters: Counters, config: SimtConfig, clock_mhz: int, table: Table
) -> dict[str, float]:
    """Microjoules, by where they go."""
    reads, writes = counters.register_read_bytes, counters.register_write_bytes
    port_bytes, stage = (
        counters.host_read_bytes + counters.host_write_bytes,
        table["pe_register_byte"],
    )
    others = counters.active_lanes - counters.macs // spec.DOT_MACS
    fetch = 4 * sram_byte(table, spec.CODE_BYTES) + _CONTROL_BYTES * stage
    picojoules = {
        "arithmetic": counters.macs * (table["multiply"] + table["add"])
        + counters.multiplies * table["rescale_multiply"]
        + others * table["add"],
        "register file": (reads + writes) * table["register_file_byte"],
        "registers": (reads * _OPERAND_STAGES + writes * _RESULT_STAGES) * stage,
        "shared memory": counters.shared_bytes
        * table.get("buffer_byte", sram_byte(table, _shared_and_stacks(config))),
        "control": counters.issued * fetch + port_bytes * _PORT_STAGES * stage,
        "host memory": port_bytes * table["host_memory_byte"],
        **{
            name: counters.cycles * x
            for name, x in at_rest(area_of(config), clock_mhz, table).items()
        },
    }
    return {name: amount / 1e6 for name, amount in picojoules.items()}
