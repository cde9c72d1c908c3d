"""Tests a small SIMT core against its golden model, with memories that check the bus."""

from pathlib import Path
from typing import Any

import cocotb
import pytest
from cocotb.task import bridge

from tpugen.spec import registers
from tpugen.spec.config import Config
from tpugen_cosim.benches.block import Block, bench
from tpugen_cosim.hosts.core_host import CoreHost
from tpugen_cosim.hosts.memory import Timing
from tpugen_simt import driver
from tpugen_simt.benches.programs import (
    DATA,
    Program,
    faulty_programs,
    must_equal_golden,
    random_program,
)
from tpugen_simt.isa import Instruction, constant
from tpugen_simt.rtl.core import SimtCore
from tpugen_simt.spec import CODE_BYTES, Cause, SimtConfig, SimtFault


def _shape(config: Config) -> SimtConfig:
    return SimtConfig(lanes=4, warps=3, port_bytes=config.host_port_bytes)


def design(config: Config) -> SimtCore:
    return SimtCore(_shape(config))


def verilog(config: Config) -> Path:
    return driver.simulated_verilog(_shape(config))


class _Rig:
    def __init__(self, dut: Any) -> None:
        self.dice = Block(dut, design)
        self.host, self.config = CoreHost(self.dice), _shape(self.dice.config)

    def vary(self) -> None:
        rate = int(self.dice.random.choice([0, 10, 50]))
        self.host.timing = Timing.at_random(
            self.dice.between(1, 50), rate, self.dice.between(0, 1 << 32)
        )

    def must_work(self, actions: int) -> None:
        seed = self.dice.between(0, 1 << 32)
        cocotb.log.info("random_program(seed=%d, actions=%d)", seed, actions)
        self.vary()
        must_equal_golden(self.host, self.config, random_program(self.config, seed, actions))

    def must_stop(self, cause: Cause) -> int:
        assert self.host.wait_for_interrupt()
        with pytest.raises(SimtFault) as caught:
            driver.finish(self.host, 0)
        assert caught.value.cause == cause
        return caught.value.pc

    def random_programs(self) -> None:
        for _ in range(3):
            self.must_work(actions=15)

    def faults(self) -> None:
        for program, cause, pc in faulty_programs(self.config):
            self.vary()
            driver.start(self.host, *program)
            assert self.must_stop(cause) == pc and self.host.host.content == program.window
        self.must_work(actions=2)

    def bus_errors_and_abort(self) -> None:
        forever = [
            Instruction("lw", 9, 8),
            Instruction("sw", 0, 8, 9, 64),
            Instruction("jal", immediate=-8),
        ]
        program = Program.of([*constant(8, DATA), *forever])
        for offset in (8, CODE_BYTES, CODE_BYTES + 64):  # of the code, the load and the store
            self.vary()
            self.host.host.failing = range(offset - offset % self.config.port_bytes, offset + 8)
            driver.start(self.host, *program)
            self.must_stop(Cause.BUS_ERROR)
        self.host.host.failing = range(0)
        for cycles in (1, self.dice.between(2, 100), self.dice.between(100, 400)):
            driver.start(self.host, *program)
            assert not self.host.wait_for_interrupt(cycles)
            self.host.write_register(registers.COMMAND.offset, registers.Command.ABORT)
            self.must_stop(Cause.ABORTED)
        self.must_work(actions=2)


@bench(cycles=500_000)
async def random_programs_equal_the_golden_model(dut: Any) -> None:
    await bridge(lambda: _Rig(dut).random_programs())()


@bench(cycles=500_000)
async def each_fault_stops_it_with_its_cause(dut: Any) -> None:
    await bridge(lambda: _Rig(dut).faults())()


@bench(cycles=500_000)
async def a_bus_error_or_an_abort_stops_it(dut: Any) -> None:
    await bridge(lambda: _Rig(dut).bus_errors_and_abort())()
