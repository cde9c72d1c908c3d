"""Runs the regression's longer programs on the native simulator, which is 30 times faster."""

import dataclasses
import itertools
from collections.abc import Callable

from tpugen.spec import isa, registers
from tpugen.spec.cmem import CMEM_BIT
from tpugen.spec.config import Config
from tpugen.spec.depths import burst_rows
from tpugen.spec.encoding import encode
from tpugen.spec.errors import CheckError, DeviceError
from tpugen.spec.faults import Cause
from tpugen_cosim.programs.assembly import binary_of
from tpugen_cosim.programs.faulty_programs import faulty_programs, one_bit_faults
from tpugen_cosim.programs.random_programs import random_program
from tpugen_cosim.programs.rescale_programs import rescale_program
from tpugen_cosim.programs.sweeps import far_jumps, sparse_sweep, vector_sweep
from tpugen_cosim.programs.token_programs import backlog_program, token_program
from tpugen_cosim.sources import AS_GENERATED, Variant
from tpugen_cosim.testbed import Testbed, require


def runs_random_programs(bed: Testbed) -> None:
    for _ in range(100):
        bed.vary_timing()
        bed.must_equal_golden(random_program(bed.config, bed.random.getrandbits(32)))


def runs_long_loops_over_the_whole_buffer(bed: Testbed) -> None:
    for _ in range(15):
        bed.vary_timing()
        bed.must_equal_golden(random_program(bed.config, bed.random.getrandbits(32), large=True))


def honours_tokens_between_all_units(bed: Testbed) -> None:
    for _ in range(4):
        bed.vary_timing()
        bed.must_equal_golden(token_program(bed.config, bed.random.getrandbits(32)))


def names_each_fault_however_late_it_comes(bed: Testbed) -> None:
    for faulty in [*faulty_programs(bed.config)] * 3:
        late = bed.random.getrandbits(bed.random.choice([0, 6, 12]))
        if "past the window" in faulty.name:  # a longer program would move the window's end
            late = 0
        code = encode(isa.Nop(), bed.config) * late + faulty.binary.code
        bed.set_timing(latency=bed.random.randint(1, 40))
        bed.must_fault(
            dataclasses.replace(faulty.binary, code=code), faulty.cause, faulty.index + late
        )


def faults_on_any_one_wrong_bit(bed: Testbed) -> None:
    bed.set_timing(latency=1)
    for faulty in one_bit_faults(bed.config):
        bed.must_fault(faulty.binary, faulty.cause, faulty.index)


def rescales_at_the_edges(bed: Testbed) -> None:
    bed.vary_timing()
    bed.must_equal_golden(rescale_program(bed.config, bed.random.getrandbits(32)))


def counts_weight_rows_in_all_their_bits(bed: Testbed) -> None:
    """Asks for huge counts of weight rows, which must fill the FIFO and then stop the core.

    No test can wait for that many rows to be read. More rows than the core reaches are refused at
    once.
    """
    config = bed.config
    weights = bytes(2 * config.weight_fifo_rows * config.cols)
    for bit in range((2 * config.weight_fifo_rows).bit_length(), 32):
        for more in (1, 1 + burst_rows(config)):
            program = [isa.ReadWeights(rows=(1 << bit) + more), isa.Halt()]
            binary = binary_of(program, config, weights=weights)
            reaches = bit < config.offset_bits and not (config.cmem_bytes and bit == CMEM_BIT)
            cause = Cause.DEADLOCK if reaches else Cause.WEIGHT_RANGE
            bed.must_fault(binary, cause, 0, weight_rows=(1 << 32) - 1)


def works_off_a_backlog(bed: Testbed) -> None:
    bed.set_timing(latency=1000)
    bed.must_equal_golden(backlog_program(bed.config, bed.random.getrandbits(32)))


def clears_its_counters_at_a_reset(bed: Testbed) -> None:
    bed.must_equal_golden(random_program(bed.config, bed.random.getrandbits(32)))
    bed.reset()
    halves = itertools.chain(*registers.counters_of(bed.config).values())
    require(not any(bed.driver.read(*halves)), "a counter outlives the reset")


def sweeps_the_vector_unit(bed: Testbed) -> None:
    if bed.config.vector:
        bed.set_timing()
        bed.must_equal_golden(vector_sweep(bed.config, bed.random.getrandbits(32)))


def sweeps_the_sparse_core(bed: Testbed) -> None:
    if bed.config.sparse:
        bed.set_timing()
        bed.must_equal_golden(sparse_sweep(bed.config, bed.random.getrandbits(32)))


def jumps_to_words_of_every_magnitude(bed: Testbed) -> None:
    if bed.config.vector:
        binary, index = far_jumps(bed.config, bed.random.getrandbits(32))
        bed.must_fault(binary, Cause.ILLEGAL_INSTRUCTION, index)


TESTS: list[Callable[[Testbed], None]] = [
    runs_random_programs,
    faults_on_any_one_wrong_bit,
    names_each_fault_however_late_it_comes,
    honours_tokens_between_all_units,
    runs_long_loops_over_the_whole_buffer,
    rescales_at_the_edges,
    counts_weight_rows_in_all_their_bits,
    works_off_a_backlog,
    clears_its_counters_at_a_reset,
    sweeps_the_vector_unit,
    sweeps_the_sparse_core,
    jumps_to_words_of_every_magnitude,
]


def run(config: Config, seed: int, variant: Variant = AS_GENERATED) -> int:
    """Runs the tests and returns how many ran, or raises `CheckError` at the first that fails."""
    name = "start-up"
    try:
        with Testbed(config, seed, variant) as bed:
            for test in TESTS:
                name = test.__name__
                test(bed)
    except (CheckError, DeviceError) as error:
        raise CheckError(f"the native bench failed in {name} with seed {seed}: {error}") from None
    return len(TESTS)
