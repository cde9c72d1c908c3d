"""Runs the same work on the RTL of both machines, and finds what it costs each."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

import tpugen
from tpugen.compiler.graph.builder import matmul_graph
from tpugen.compiler.graph.ir import Tensor, check_size
from tpugen.physical import energy as tpu_energy
from tpugen.physical.energy import Table
from tpugen.program import Program, compile_graph
from tpugen.spec.config import Config
from tpugen.spec.errors import CheckError, InputError
from tpugen.spec.files import PathLike
from tpugen.spec.signals import stoppable
from tpugen.timing import Cost, simulate
from tpugen_cosim import cross, sources
from tpugen_simt import driver, gemm, physical
from tpugen_simt.kernel import Array
from tpugen_simt.spec import DOT_MACS, Counters, SimtConfig
from tpugen_synth import mapping, tools
from tpugen_synth.resources import Resources

MOST_MACS = 1 << 32  # which take the default cores half an hour


@dataclass(frozen=True)
class Measured:
    """Operand bytes are all that its memories on the chip read and write, but for instructions."""

    cycles: int
    utilization: float
    operand_bytes_per_mac: float
    memory_bytes_per_mac: float
    energy_uj: float
    energy_parts_uj: dict[str, float]
    counters: dict[str, int]
    cells: Resources | None = None


@dataclass(frozen=True)
class Comparison:
    macs: int
    config: Config
    simt_config: SimtConfig
    tpu: Measured
    simt: Measured
    notes: tuple[str, ...]


def _measured(
    macs: int, multipliers: int, counts: dict[str, int], on_chip: int, parts: dict[str, float]
) -> Measured:
    cycles, off_chip = counts["cycles"], counts["host_read_bytes"] + counts["host_write_bytes"]
    off_chip += counts.get("weight_bytes", 0)
    shares = (macs / multipliers / cycles, on_chip / macs, off_chip / macs)
    return Measured(cycles, *shares, sum(parts.values()), parts, counts)


def on_tpu(program: Program, x: Array, table: Table) -> tuple[Array, Measured]:
    """The TPU has no counters on its memories, so their bytes are counted from its program."""
    config = program.config
    with tpugen.open("rtl", config) as tpu:
        result = tpu.run(program, x)
    cost = sum((simulate(binary.code, config).cost for binary in program.binaries), Cost())
    parts = tpu_energy.energy_of(result.counters.cycles, cost, config, table).tpu
    counts, on_chip = (
        dataclasses.asdict(result.counters),
        sum(tpu_energy.on_chip_bytes(cost, config)),
    )
    used = {name: amount for name, amount in parts.items() if amount}
    return result.outputs, _measured(program.macs, config.rows * config.cols, counts, on_chip, used)


def of_simt(
    macs: int, counters: Counters, config: SimtConfig, clock_mhz: int, table: Table
) -> Measured:
    on_chip = counters.register_read_bytes + counters.register_write_bytes + counters.shared_bytes
    parts = physical.energy_of(counters, config, clock_mhz, table)
    return _measured(macs, DOT_MACS * config.lanes, dataclasses.asdict(counters), on_chip, parts)


@stoppable()
def compare(
    shape: tuple[int, int, int],
    config: Config | None = None,
    *,
    warps: int = 16,
    area: bool = False,
    energy: PathLike | None = None,
) -> Comparison:
    """Runs a random int8 M×K times K×N on that TPU, and on a SIMT core with as many multipliers.

    With `area`, Yosys maps both to an ECP5's cells. `energy` names a table of picojoules.
    """
    config, (m, k, n), table = config or Config(), shape, tpu_energy.read_table(energy)
    simt_config = SimtConfig.beside(config, warps)
    if min(shape) < 1 or math.prod(shape) > MOST_MACS:
        raise InputError(
            f"a product to compare has from 1 to 2^32 MACs, and {m}x{k}x{n} has {m * k * n:,}"
        )
    for name, size in {"a": (m, k), "b": (k, n), "product": (m, n)}.items():
        check_size(name, size)
    cross.compiler_version()
    if area:
        tools.find("yosys")
    random = np.random.default_rng(0)
    a, b = (random.integers(-128, 128, size, np.int8) for size in ((m, k), (k, n)))
    program = compile_graph(matmul_graph(m, Tensor("b", b.shape, "int8", data=b)), config)

    from_tpu, tpu = on_tpu(program, a, table)
    with driver.Simt(simt_config, config) as core:
        from_simt, counters = gemm.matmul(core, a, b)
    simt = of_simt(m * k * n, counters, simt_config, config.clock_mhz, table)
    expected = (a.astype(np.float64) @ b).astype(np.int64).astype(np.int32)  # exact, and quick
    for name, result in (("TPU", from_tpu), ("SIMT core", from_simt)):
        if not np.array_equal(result, expected):
            raise CheckError(f"the {name}'s product differs from numpy's")
    if area:
        files = (sources.core_verilog(config), driver.core_verilog(simt_config))
        tpu, simt = (
            dataclasses.replace(each, cells=mapping.mapped(file.read_text()))
            for each, file in zip((tpu, simt), files, strict=True)
        )
    note = "The TPU has a second port, for its weights; with shared_port=1 it has only the one."
    return Comparison(m * k * n, config, simt_config, tpu, simt, (note,) * (not config.shared_port))
