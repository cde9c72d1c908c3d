"""Holds the rig and the scenarios that the PCIe shell must pass behind any hard block."""

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import cocotb
from cocotb.task import resume
from cocotb.triggers import RisingEdge
from cocotbext.pcie.core.tlp import CplStatus, Tlp, TlpType
from cocotbext.pcie.core.utils import PcieId

from tpugen.spec import isa, registers
from tpugen.spec.faults import Cause
from tpugen.spec.registers import Command
from tpugen_cosim.benches.rig import Rig
from tpugen_cosim.hosts.memory import Timing
from tpugen_cosim.hosts.pcie_host import LOW_MEMORY, PcieHost
from tpugen_cosim.programs.assembly import binary_of

_UNMAPPED = 1 << 52
OTHER_CARD = PcieId(0x43, 4, 1)
TIMEOUT = 600
_ERRORS = (
    *("err_unsupported_request", "err_completer_abort", "err_poisoned"),
    *("err_unexpected_completion", "err_completion_timeout"),
)


class PcieRig(Rig):
    adapter = ""
    beat_channels: tuple[str, ...] = ("rx", "tx")
    answers_writes = False

    def make_host(self, dut: Any) -> PcieHost:
        return PcieHost(dut, self.config, self.adapter)

    def vary(self) -> None:
        """Varies the timing, the size limits, the completions' order and the address width.

        Each memory gets either a 32-bit or a 64-bit address.
        """
        self.device.set_timing(reorder=self.chance(0.7), seed=self.between(0, 1 << 32))
        sizes = [int(size) for size in self.random.choice([128, 256, 512], 2)]
        self.device.set_limits(max_payload=sizes[0], max_read_request=sizes[1])
        for number, store in enumerate((self.device.host, self.device.weights), 1):
            store.base = (LOW_MEMORY.start if self.chance(0.5) else 1 << 44) + (number << 28) - 4096
        super().vary()

    def ask(self, tlp: Tlp) -> Tlp:
        """Sends a request as another card would, and returns the reply.

        The TLP rules check every field of the reply.
        """
        tlp.requester_id, tlp.tag = OTHER_CARD, self.between(0, 255 if self.adapter else 1023)
        tlp.tc, tlp.attr = self.between(0, 7), self.between(0, 3)
        self.device.replies.clear()
        self.device.block.inject(tlp)
        while not self.device.replies:
            self.idle(5)
        return Tlp.unpack(self.device.replies[0])

    def spoil(self, address: int | None, change: Callable[[Tlp], list[Tlp]]) -> None:
        """Changes the completions of the read that starts at `address`."""
        self.device.block.completions.tamper = lambda read, tlp: (
            change(tlp) if read.address == address else [tlp]
        )

    @contextlib.contextmanager
    def reporting(self, **wanted: int) -> Iterator[None]:
        """Checks that, within the context, each named pin is high for the given number of cycles.

        No other error may be reported.
        """
        dut, seen = self.device.dut, Counter[str]()
        pins = {name: getattr(dut, name) for name in (*_ERRORS, *wanted)}

        async def watch() -> None:
            while True:
                await RisingEdge(dut.clk)
                seen.update(name for name, pin in pins.items() if pin.value)

        task = cocotb.start_soon(watch())
        yield
        self.idle(50)
        task.cancel()
        assert seen == wanted


PCIE_SCENARIOS: list[Callable[[PcieRig], None]] = []
_scenario = PCIE_SCENARIOS.append


def request(kind: TlpType, address: int, size: int, data: bytes = b"") -> Tlp:
    tlp = Tlp()
    tlp.fmt_type = kind
    tlp.set_addr_be_data(address, data) if data else tlp.set_addr_be(address, size)
    return tlp


def changed(tlp: Tlp, **fields: object) -> Tlp:
    copy = Tlp(tlp)
    for name, value in fields.items():
        setattr(copy, name, value)
    return copy


def _refusal(status: int) -> Callable[[Tlp], list[Tlp]]:
    return lambda tlp: [changed(tlp, fmt_type=TlpType.CPL, length=0, status=status)]


@_scenario
def writes_any_bytes_with_both_headers(rig: PcieRig) -> None:
    """Writes rows 65 bytes apart, so that they start at every place in a word.

    Some of the rows straddle a payload's limit.
    """
    program: list[isa.Instruction] = [isa.ReadHost(length=200, signal=1 << isa.Unit.STORE)]
    for number, length in enumerate((1, 2, 4, 5, 8, 9, 13, 17)):
        rows = isa.WriteHost(host=251 + 600 * number, length=length, rows=8, row_stride=65)
        program.append(dataclasses.replace(rows, wait=(number == 0) << isa.Unit.LOAD))
    binary = binary_of([*program, isa.Halt()], rig.config, rig.random.bytes(5200))
    for base, payload in itertools.product((LOW_MEMORY.start, 1 << 32), (128, 256)):
        rig.device.host.base = base
        rig.device.set_limits(max_payload=payload)
        rig.must_equal_golden(binary)


@_scenario
def takes_split_and_reordered_completions(rig: PcieRig) -> None:
    rig.device.set_timing(latency=300, reorder=True, seed=rig.between(0, 1 << 32))
    for size in (128, 256) * 3:
        rig.device.set_limits(max_read_request=size)
        rig.must_equal_golden(rig.copy(0xF08, 0x1100, min(rig.config.buffer_bytes - 3, 3000)))
    assert rig.device.block.completions.overtakes


@_scenario
def names_each_way_that_a_read_can_fail(rig: PcieRig) -> None:
    device, copy = rig.device, rig.copy(0, 512, 64)
    device.read_timeout = TIMEOUT
    places = (
        (copy, device.host.base + copy.code_offset, 0),
        (copy, device.host.base, 0),
        (rig.weight_read(), device.weights.base, 1),
    )
    for change, cause in (
        (_refusal(CplStatus.UR), Cause.UNSUPPORTED_REQUEST),
        (_refusal(0b111), Cause.UNSUPPORTED_REQUEST),
        (_refusal(CplStatus.CA), Cause.BUS_ERROR),
        (lambda tlp: [changed(tlp, ep=True)], Cause.BUS_ERROR),
        (lambda tlp: [], Cause.COMPLETION_TIMEOUT),
    ):
        for binary, address, index in places:
            rig.spoil(address, change)
            rig.must_fault(binary, cause, index)
            rig.spoil(None, change)
            rig.must_still_work()
    device.weights.base = _UNMAPPED
    rig.must_fault(rig.weight_read(), Cause.UNSUPPORTED_REQUEST, 1)
    rig.must_still_work()


@_scenario
def sends_no_request_without_bus_mastering(rig: PcieRig) -> None:
    device = rig.device
    for moment in ("reads", "writes"):
        before, target = rig.start_copying(until=moment)
        resume(device.card.clear_master)()
        while rig.driver.read(registers.BUSY) == [1]:
            rig.idle(20)
        resume(device.card.set_master)()
        assert device.wait_for_interrupt()
        assert rig.driver.read(registers.FAULT_CAUSE) == [Cause.BUS_ERROR]
        rig.must_keep_guards(before, target)
        rig.must_still_work()


@_scenario
def reports_open_reads_and_bad_completions(rig: PcieRig) -> None:
    device = rig.device
    with rig.reporting():
        device.timing = Timing(latency=400)
        rig.driver.load(rig.copy(0, 512, 64))
        assert not device.dut.transactions_pending.value
        device.write_register(registers.COMMAND.offset, Command.START)
        rig.idle(300)
        assert device.dut.transactions_pending.value and device.wait_for_interrupt()
        rig.driver.finish()
        assert not device.dut.transactions_pending.value
    device.timing, device.read_timeout = Timing(), TIMEOUT
    with rig.reporting(err_unexpected_completion=1):
        rig.spoil(device.host.base, lambda tlp: [tlp, changed(tlp)])
        rig.must_equal_golden(rig.copy(0, 512, 64))
    with rig.reporting(err_poisoned=1):
        rig.spoil(device.host.base, lambda tlp: [changed(tlp, ep=True)])
        rig.must_fault(rig.copy(0, 512, 64), Cause.BUS_ERROR, 0)
    with rig.reporting(err_completion_timeout=1):
        rig.spoil(device.host.base, lambda tlp: [])
        rig.must_fault(rig.copy(0, 512, 64), Cause.COMPLETION_TIMEOUT, 0)
