"""Tests the register file."""

import itertools
from typing import Any

from tpugen.spec import isa, registers
from tpugen.spec.config import Config
from tpugen.spec.faults import Cause
from tpugen.spec.registers import Command, Event, Register
from tpugen_cosim.benches.block import Block, bench
from tpugen_hdl.control.registers import RegisterFile


def design(config: Config) -> RegisterFile:
    return RegisterFile(config)


async def _write(block: Block, register: Register, value: int) -> None:
    await block.cycle(bus_address=register.offset, bus_write=1, bus_write_data=value)
    await block.cycle(bus_write=0)


async def _read(block: Block, register: Register) -> int:
    await block.cycle(bus_address=register.offset)
    await block.cycle()
    return block["bus_read_data"]


@bench(cycles=5000)
async def follows_the_register_map(dut: Any) -> None:
    block = await Block(dut, design).reset()
    expected = dict.fromkeys(registers.ALL, 0)
    expected |= {registers.ID: registers.MAGIC, registers.ISA_VERSION: isa.VERSION}
    expected |= {reg: getattr(block.config, name) for name, reg in registers.CONFIG.items()}
    for _ in range(3):
        assert {register: await _read(block, register) for register in expected} == expected
        for register in expected.keys() - {registers.COMMAND}:
            value = block.between(0, (1 << 32) - 1) >> block.between(0, 1) * block.between(0, 31)
            await _write(block, register, value)
            if register.access == "RW":
                expected[register] = registers.stored(register, value, block.config)


@bench(cycles=1000)
async def ends_a_run_only_when_the_ports_are_idle(dut: Any) -> None:
    block = await Block(dut, design).reset()
    await _write(block, registers.EVENT_ENABLE, Event.FAULT)
    for status, event, cause in (
        ({"halt": 1}, Event.DONE, Cause.NONE),
        ({"cause": Cause.DEADLOCK, "fault_index": 77}, Event.FAULT, Cause.DEADLOCK),
    ):
        await block.cycle(status=0, ports_idle=0)
        await _write(block, registers.COMMAND, Command.START)
        await _write(block, registers.WINDOW_BYTES, 64)
        assert block["running"] and await _read(block, registers.WINDOW_BYTES) == 0
        await block.cycle(status=status)
        for _ in range(10):
            assert await _read(block, registers.BUSY) and not await _read(block, registers.EVENTS)
        await block.cycle(ports_idle=1)
        assert await _read(block, registers.EVENTS) == event
        assert await _read(block, registers.FAULT_CAUSE) == cause
        assert await _read(block, registers.FAULT_INDEX) == status.get("fault_index", 0)
        assert block["irq"] == (event == Event.FAULT) and not await _read(block, registers.BUSY)
    await _write(block, registers.EVENTS, Event.FAULT)
    assert not block["irq"]


@bench(cycles=2000)
async def reports_every_bit_of_an_index(dut: Any) -> None:
    """Tests every bit of an instruction's index on the register file alone.

    The whole core would take millions of instructions to reach the upper bits.
    """
    block = await Block(dut, design).reset(ports_idle=1)
    for bit, aborts in itertools.product(range(isa.INDEX_BITS), (False, True)):
        dispatched, at_fault = 1 << bit, (1 << isa.INDEX_BITS) - 1 - (1 << bit)
        await block.cycle(status={"dispatched": dispatched})
        await _write(block, registers.COMMAND, Command.START)
        if aborts:
            await _write(block, registers.COMMAND, Command.ABORT)
        fault = {"cause": Cause.DEADLOCK, "fault_index": at_fault}
        await block.cycle(status=fault | {"dispatched": dispatched})
        while await _read(block, registers.BUSY):
            pass
        assert await _read(block, registers.DISPATCHED) == dispatched
        assert await _read(block, registers.FAULT_INDEX) == (dispatched if aborts else at_fault)


@bench(cycles=2000)
async def counts_one_run_at_a_time(dut: Any) -> None:
    block = await Block(dut, design).reset(ports_idle=1)
    await _write(block, registers.EVENT_ENABLE, Event.DONE)
    for length in (300, 40):
        await block.cycle(status=0)
        await _write(block, registers.COMMAND, Command.START)
        start, expected = block.now, dict.fromkeys(registers.COUNTERS, 0)
        for _ in range(length):
            kind = str(block.random.choice(["array_active", "weight_stall", "weight_shift"]))
            gains = {
                kind: 1,
                "macs": block.between(0, 65536),
                "weight_bytes": block.between(0, 256),
            }
            await block.cycle(increments=gains)
            expected |= {name: expected[name] + gain for name, gain in gains.items()}
        while not block["irq"]:
            await block.cycle(increments=0, status={"halt": 1})
        expected |= {"cycles": block.now - start, "other": block.now - start - length}
        assert {
            n: await _read(block, low) for n, (low, _) in registers.COUNTERS.items()
        } == expected


@bench(cycles=1000)
async def counts_and_reports_the_upper_halves(dut: Any) -> None:
    """Sets each counter by force, as a run would take billions of cycles to get there."""
    block = await Block(dut, design).reset()
    await _write(block, registers.COMMAND, Command.START)
    await block.cycle(increments={"array_active": 1})  # so that only two of them count
    for name, (low, high) in registers.counters_of(block.config).items():
        counts = name in ("cycles", "array_active")
        for upper in (0x5555, 0x2AAA, 0xFFFE):
            await block.cycle()
            dut[name].value = upper << 32 | 0xFFFF_FFFF
            await block.cycle()
            assert await _read(block, high) == upper + counts
            assert (await _read(block, low) < 9) == counts
