"""The whole core, through its driver, against the golden model."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import cocotb
import pytest
from cocotb.task import bridge

from tpugen.compiler.binary import Binary
from tpugen.runtime.driver import Driver
from tpugen.spec import isa, registers
from tpugen.spec.config import Config
from tpugen.spec.faults import Cause, DeviceFault
from tpugen.spec.isa import Unit
from tpugen.spec.registers import Command, Event
from tpugen_cosim.benches.block import Block, bench
from tpugen_cosim.benches.buses import Timing
from tpugen_cosim.benches.core_device import CoreDevice
from tpugen_cosim.programs.assembly import binary_of, golden_outcome, outcome
from tpugen_cosim.programs.faulty_programs import faulty_programs
from tpugen_cosim.programs.random_programs import random_program
from tpugen_hdl import Core


def design(config: Config) -> Core:
    return Core(config)


class _Rig:
    def __init__(self, dut: Any) -> None:
        self.core = Block(dut, design)
        self.config, self.device = self.core.config, CoreDevice(self.core)
        self.device.reset()
        self.driver = Driver(self.device)

    def must_equal_golden(self, binary: Binary) -> None:
        assert outcome(self.driver, binary) == golden_outcome(binary, self.config)

    def must_fault(self, binary: Binary, cause: Cause, index: int) -> None:
        with pytest.raises(DeviceFault) as caught:
            self.driver.execute(binary)
        assert (caught.value.cause, caught.value.index) == (cause, index)

    def random_program(self, actions: int) -> Binary:
        seed = int(self.core.random.integers(1 << 32))
        cocotb.log.info("random_program(seed=%d, actions=%d)", seed, actions)
        return random_program(self.config, seed, actions)

    def stall_at_random(self) -> None:
        rate = self.core.random.choice([0, 0.1, 0.5])
        self.device.timing = Timing(self.core.between(1, 50), lambda *_: self.core.chance(rate))

    def copy(self, source: int, target: int, length: int) -> Binary:
        """From host to host through the buffer, in a window of random guard bytes."""
        program = [
            isa.ReadHost(host=source, address=3, length=length, signal=1 << Unit.STORE),
            isa.WriteHost(host=target, address=3, length=length, wait=1 << Unit.LOAD),
            isa.Halt(),
        ]
        return binary_of(program, self.config, self.core.random.bytes(3 * registers.PAGE_BYTES))


def _driven(test: Callable[[_Rig], None]) -> Any:
    @functools.wraps(test)
    async def run(dut: Any) -> None:
        await bridge(lambda: test(_Rig(dut)))()

    return bench(cycles=5_000_000)(run)


@_driven
def runs_random_programs_under_random_stalls(rig: _Rig) -> None:
    for _ in range(int(str(cocotb.plusargs["programs"]))):
        rig.stall_at_random()
        rig.must_equal_golden(rig.random_program(actions=12))


@_driven
def splits_a_transfer_at_a_page_boundary(rig: _Rig) -> None:
    rig.must_equal_golden(rig.copy(0xFF0, 0x1FF0, 64))
    assert {(0xFF0, 2), (0x1000, 6)} <= set(rig.device.host_read.bursts)
    assert rig.device.host_write.bursts == [(0x1FF0, 2), (0x2000, 6)]


@_driven
def survives_a_stall_on_any_one_beat(rig: _Rig) -> None:
    binary = rig.copy(0xFF3, 0x1FE5, 64)
    for channel, beats in (("host_read_answer", 17), ("host_write", 9), ("host_write_answer", 2)):
        for beat in range(beats):
            rig.device.timing = Timing(2, _stall_of(channel, beat, rig))
            rig.must_equal_golden(binary)


def _stall_of(channel: str, beat: int, rig: _Rig) -> Callable[[str, int], bool]:
    left = 3

    def stalls(name: str, count: int) -> bool:
        nonlocal left
        if (name, count) != (channel, beat):
            return False
        left -= name != "host_write" or rig.core["host_write_valid"]
        return left >= 0

    return stalls


@_driven
def reports_each_fault_and_then_runs_again(rig: _Rig) -> None:
    for faulty in faulty_programs(rig.config):
        cocotb.log.info(faulty.name)
        rig.stall_at_random()
        rig.must_fault(faulty.binary, faulty.cause, faulty.index)
        assert rig.device.host.content.startswith(faulty.binary.constants)
        rig.must_equal_golden(rig.copy(5, 300, 40))
    rig.must_equal_golden(rig.random_program(actions=6))


@_driven
def reports_an_error_on_each_bus(rig: _Rig) -> None:
    copy, host = rig.copy(0, 512, 64), rig.device.host
    stream = binary_of([isa.Nop(), isa.ReadWeights(), isa.Halt()], rig.config)
    stream = dataclasses.replace(stream, weights=bytes(rig.config.cols))
    for binary, store, offset, index in (
        (copy, host, copy.code_offset, 0),
        (copy, host, 56, 0),
        (copy, host, 512, 1),
        (stream, rig.device.weights, 0, 1),
    ):
        store.failing = range(offset, offset + 1)
        rig.must_fault(binary, Cause.BUS_ERROR, index)
        store.failing = range(0)
        rig.must_equal_golden(copy)


@_driven
def recovers_from_an_abort_or_a_reset_at_any_time(rig: _Rig) -> None:
    device = rig.device
    for attempt in range(6):
        rig.stall_at_random()
        binary = rig.random_program(actions=3)
        rig.driver.load(binary)
        device.write_register(registers.COMMAND.offset, Command.START)
        cycles = rig.core.between(0, 150) if attempt % 2 else math.inf  # or in a write burst
        while not (device.host_write.bursts or cycles == 0):
            device.wait_for_interrupt(1)
            cycles -= 1
        if attempt < 4:
            device.write_register(registers.COMMAND.offset, Command.ABORT)
            assert device.wait_for_interrupt()
            events, cause = rig.driver.read(registers.EVENTS, registers.FAULT_CAUSE)
            assert events & Event.FAULT and cause == Cause.ABORTED
        else:
            device.reset()
        rig.must_equal_golden(binary)
