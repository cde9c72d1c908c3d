"""Joins a whole TPU, its host and the driver that users have into a rig for tests to drive."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import cocotb
import pytest
from cocotb.task import bridge

from tpugen.compiler.image.binary import Binary
from tpugen.runtime.driver import Driver
from tpugen.spec import isa, registers
from tpugen.spec.faults import Cause, DeviceFault
from tpugen.spec.isa import Unit
from tpugen.spec.registers import Command
from tpugen_cosim.benches.block import Dice, bench
from tpugen_cosim.hosts.memory import Timing
from tpugen_cosim.programs.assembly import binary_of, golden_outcome, outcome
from tpugen_cosim.programs.random_programs import random_program


class Rig(Dice):
    """Holds a simulated host and its driver, with the programs and checks that tests share.

    `beat_channels` names the channels that carry a copy's data and answers.
    """

    beat_channels: tuple[str, ...]
    device: Any
    answers_writes = True

    def __init__(self, dut: Any) -> None:
        super().__init__()
        self.device = self.make_host(dut)
        self.driver = Driver(self.device)

    def make_host(self, dut: Any) -> Any:
        raise NotImplementedError

    def vary(self) -> None:
        """Chooses the host's timing afresh."""
        rate = int(self.random.choice([0, 10, 50]))
        self.device.timing = Timing.at_random(self.between(1, 50), rate, self.between(0, 1 << 32))

    def silence_memory(self) -> None:
        self.device.timing = Timing(latency=1 << 40)

    def idle(self, cycles: int) -> None:
        assert not self.device.wait_for_interrupt(cycles)

    def start_copying(self, until: str | int) -> tuple[bytes, range]:
        """Runs a long copy for some cycles, or until its first "reads" or "writes".

        Returns the window as it was, and the part that the copy writes.
        """
        target = range(0x1F03, 0x1F03 + min(self.config.buffer_bytes - 3, 2000))
        binary = self.copy(5, target.start, len(target), times=8000 // len(target))
        self.driver.load(binary)
        before = bytes(self.device.host.content)
        self.device.write_register(registers.COMMAND.offset, Command.START)
        if isinstance(until, int):
            self.idle(until)
        else:
            while all(at >= binary.code_offset for at, _ in getattr(self.device.host, until)):
                self.idle(1)
        return before, target

    def must_equal_golden(self, binary: Binary) -> None:
        assert outcome(self.driver, binary) == golden_outcome(binary, self.config)

    def must_fault(
        self, binary: Binary, cause: Cause, index: int, may_write: range = range(0)
    ) -> None:
        """Checks that the program stops with that fault.

        It must change no byte of the window outside `may_write`.
        """
        binary = dataclasses.replace(binary)
        self.driver.load(binary)
        before = bytes(self.device.host.content)
        with pytest.raises(DeviceFault) as caught:
            self.driver.execute(binary)
        assert (caught.value.cause, caught.value.index) == (cause, index)
        self.must_keep_guards(before, may_write)

    def must_keep_guards(self, before: bytes, may_write: range) -> None:
        after = self.device.host.content
        changed = {n for n, (old, new) in enumerate(zip(before, after, strict=True)) if old != new}
        assert changed <= set(may_write)

    def must_still_work(self) -> None:
        self.must_equal_golden(self.copy(5, 300, 40))

    def random_program(self, actions: int) -> Binary:
        seed = int(self.random.integers(1 << 32))
        cocotb.log.info("random_program(seed=%d, actions=%d)", seed, actions)
        return random_program(self.config, seed, actions)

    def copy(self, source: int, target: int, length: int, times: int = 1) -> Binary:
        """Returns a program that copies from host to host through the buffer.

        Its window is filled with random guard bytes.
        """
        program = [
            isa.ReadHost(host=source, address=3, length=length, signal=1 << Unit.STORE),
            isa.WriteHost(host=target, address=3, length=length, wait=1 << Unit.LOAD),
            *[isa.WriteHost(host=target, address=3, length=length)] * (times - 1),
            isa.Halt(),
        ]
        return binary_of(program, self.config, self.random.bytes(3 * registers.PAGE_BYTES))

    def weight_read(self) -> Binary:
        """Returns a program whose instruction 1 reads one row of weights."""
        program = [isa.Nop(), isa.ReadWeights(), isa.Halt()]
        return binary_of(program, self.config, weights=bytes(self.config.cols))

    @classmethod
    def test(cls, scenario: Callable[[Any], None]) -> Any:
        """Makes a cocotb test of a function that takes a rig."""

        @functools.wraps(scenario)
        async def run(dut: Any) -> None:
            await bridge(lambda: scenario(cls(dut)))()

        return bench(cycles=5_000_000)(run)

    @classmethod
    def tests(cls, scenarios: Iterable[Callable[[Any], None]]) -> dict[str, Any]:
        return {scenario.__name__: cls.test(scenario) for scenario in scenarios}
