"""Holds the scenarios that the bare core and every bus shell must pass."""

from collections.abc import Callable
from unittest import mock

import cocotb
import pytest

from tpugen.runtime.driver import DeviceTimeout
from tpugen.spec import registers
from tpugen.spec.faults import Cause
from tpugen.spec.registers import Command, Event
from tpugen_cosim.benches.rig import Rig
from tpugen_cosim.hosts.memory import Timing
from tpugen_cosim.programs.assembly import golden_outcome
from tpugen_cosim.programs.faulty_programs import faulty_programs

SCENARIOS: list[Callable[[Rig], None]] = []
_scenario = SCENARIOS.append


@_scenario
def runs_random_programs_under_random_stalls(rig: Rig) -> None:
    for _ in range(int(str(cocotb.plusargs["programs"]))):
        rig.vary()
        rig.must_equal_golden(rig.random_program(actions=12))


@_scenario
def has_written_everything_as_it_signals_completion(rig: Rig) -> None:
    for length in (1, 200):
        rig.vary()
        rig.driver.execute(binary := rig.copy(7, 0x1FC1, length))
        assert rig.device.window_at_interrupt.startswith(golden_outcome(binary, rig.config).window)


@_scenario
def splits_a_transfer_at_a_page_boundary(rig: Rig) -> None:
    rig.must_equal_golden(rig.copy(0xFF0, 0x1FF0, 64))
    width = rig.config.host_port_bytes
    before, after = -(-16 // width), -(-48 // width)
    assert {(0x1000 - before * width, before), (0x1000, after)} <= set(rig.device.host.reads)
    assert rig.device.host.writes == [(0x2000 - before * width, before), (0x2000, after)]


@_scenario
def survives_a_stall_on_any_one_beat(rig: Rig) -> None:
    binary, rig.device.timing = rig.copy(0xFF3, 0x1FE5, 64), Timing(latency=2)
    rig.must_equal_golden(binary)
    for channel, beats in [(name, rig.device.counts[name]) for name in rig.beat_channels]:
        assert beats
        for beat in range(beats):
            rig.device.timing = Timing(2, _stall_of(channel, beat, rig))
            rig.must_equal_golden(binary)


def _stall_of(channel: str, beat: int, rig: Rig) -> Callable[[str, int], bool]:
    left = 3

    def stalls(name: str, count: int) -> bool:
        nonlocal left
        if (name, count) != (channel, beat):
            return False
        left -= rig.device.is_waiting(channel)
        return left >= 0

    return stalls


@_scenario
def reports_each_fault_and_then_runs_again(rig: Rig) -> None:
    for faulty in faulty_programs(rig.config):
        cocotb.log.info(faulty.name)
        rig.vary()
        rig.must_fault(faulty.binary, faulty.cause, faulty.index)
        rig.must_still_work()
    rig.must_equal_golden(rig.random_program(actions=6))


@_scenario
def reports_an_error_on_each_bus(rig: Rig) -> None:
    copy, host = rig.copy(0, 512, 64), rig.device.host
    last_beat = 64 - rig.config.host_port_bytes
    cases = [(copy, host, copy.code_offset, 0), (copy, host, last_beat, 0)]
    cases += [(rig.weight_read(), rig.device.weights, 0, 1)]
    cases += [(copy, host, 512, 1)] * rig.answers_writes
    for binary, store, offset, index in cases:
        store.failing = range(offset, offset + 1)
        rig.must_fault(binary, Cause.BUS_ERROR, index, may_write=range(512, 512 + 64 * index))
        store.failing = range(0)
        rig.must_still_work()


@_scenario
def recovers_from_an_abort_or_a_reset_at_any_time(rig: Rig) -> None:
    for stop in (_abort, _reset_softly, lambda rig: rig.device.reset()):
        for moment in ("reads", "writes", rig.between(1, 100)):
            rig.vary()
            before, target = rig.start_copying(until=moment)
            stop(rig)
            rig.must_keep_guards(before, may_write=target)
            rig.must_equal_golden(rig.random_program(actions=2))


def _abort(rig: Rig) -> None:
    rig.device.write_register(registers.COMMAND.offset, Command.ABORT)
    assert rig.device.wait_for_interrupt()
    assert rig.driver.read(registers.EVENTS, registers.FAULT_CAUSE) == [Event.FAULT, Cause.ABORTED]


def _reset_softly(rig: Rig) -> None:
    with mock.patch.object(rig.device, "reset", side_effect=AssertionError("it took a hard reset")):
        rig.driver.reset()
    assert not any(rig.driver.read(registers.EVENTS, registers.EVENT_ENABLE, *registers.SETUP))


@_scenario
def times_out_on_a_silent_memory_and_then_runs_again(rig: Rig) -> None:
    rig.silence_memory()
    rig.device.wait_cycles = 200
    with pytest.raises(DeviceTimeout, match="BUSY=1, DISPATCHED=0 of 3"):
        rig.driver.execute(rig.copy(0, 512, 64))
    rig.device.timing, rig.device.wait_cycles = Timing(), 100_000
    rig.must_still_work()
