"""The PCIe shell, against cocotbext-pcie's root complex and the rules in `tlp_rules`."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

from cocotb.task import resume
from cocotbext.pcie.core.caps import PciCapId
from cocotbext.pcie.core.tlp import CplStatus, Tlp, TlpType
from cocotbext.pcie.core.utils import PcieId

from tpugen.spec import isa, registers
from tpugen.spec.faults import Cause
from tpugen.spec.registers import Command, Event
from tpugen_cosim.benches.rig import Rig
from tpugen_cosim.benches.scenarios import SCENARIOS
from tpugen_cosim.hosts.memory import Timing
from tpugen_cosim.hosts.pcie_host import LOW_MEMORY, PcieHost
from tpugen_cosim.hosts.tlp_rules import Header
from tpugen_cosim.programs.assembly import binary_of

_UNMAPPED = 1 << 52
_OTHER_CARD = PcieId(0x43, 4, 1)
_TIMEOUT = 600


class _PcieRig(Rig):
    beat_channels = ("rx", "tx")
    answers_writes = False

    def make_host(self, dut: Any) -> PcieHost:
        return PcieHost(dut, self.config)

    def vary(self) -> None:
        """Also the limits, the order of completions, and 32-bit or 64-bit addresses."""
        self.device.set_timing(reorder=self.chance(0.7), seed=self.between(0, 1 << 32))
        sizes = [int(size) for size in self.random.choice([128, 256, 512], 2)]
        self.device.set_limits(max_payload=sizes[0], max_read_request=sizes[1])
        for number, store in enumerate((self.device.host, self.device.weights), 1):
            store.base = (LOW_MEMORY.start if self.chance(0.5) else 1 << 44) + (number << 28) - 4096
        super().vary()

    def ask(self, request: Tlp) -> Tlp:
        """Sends a request as another card would. The rules check every field of the reply."""
        request.requester_id, request.tag = _OTHER_CARD, self.between(0, 1023)
        request.tc, request.attr = self.between(0, 7), self.between(0, 3)
        self.device.replies.clear()
        self.device.block.inject(request)
        while not self.device.replies:
            self.idle(5)
        return Tlp.unpack(self.device.replies[0])

    def spoil(self, address: int | None, change: Callable[[Tlp], list[Tlp]]) -> None:
        """Change the completions of the read that starts at `address`."""
        self.device.block.tamper = lambda read, tlp: (
            change(tlp) if read.address == address else [tlp]
        )


globals().update(_PcieRig.tests(SCENARIOS))


def _tlp(kind: TlpType, address: int, size: int, data: bytes = b"") -> Tlp:
    tlp = Tlp()
    tlp.fmt_type = kind
    tlp.set_addr_be_data(address, data) if data else tlp.set_addr_be(address, size)
    return tlp


def _changed(tlp: Tlp, **fields: object) -> Tlp:
    copy = Tlp(tlp)
    for name, value in fields.items():
        setattr(copy, name, value)
    return copy


def _refusal(status: int) -> Callable[[Tlp], list[Tlp]]:
    return lambda tlp: [_changed(tlp, fmt_type=TlpType.CPL, length=0, status=status)]


@_PcieRig.test
def writes_any_bytes_with_both_headers(rig: _PcieRig) -> None:
    """Rows 65 bytes apart start at every place in a word, and some straddle a payload's limit."""
    program: list[isa.Instruction] = [isa.ReadHost(length=200, signal=1 << isa.Unit.STORE)]
    for number, length in enumerate((1, 2, 4, 5, 8, 9, 13, 17)):
        rows = isa.WriteHost(host=251 + 600 * number, length=length, rows=8, row_stride=65)
        program.append(dataclasses.replace(rows, wait=(number == 0) << isa.Unit.LOAD))
    binary = binary_of([*program, isa.Halt()], rig.config, rig.random.bytes(5200))
    for base, payload in itertools.product((LOW_MEMORY.start, 1 << 32), (128, 256)):
        rig.device.host.base = base
        rig.device.set_limits(max_payload=payload)
        rig.must_equal_golden(binary)


@_PcieRig.test
def takes_split_and_reordered_completions(rig: _PcieRig) -> None:
    rig.device.set_timing(latency=100, reorder=True, seed=rig.between(0, 1 << 32))
    for request in (128, 256) * 3:
        rig.device.set_limits(max_read_request=request)
        rig.must_equal_golden(rig.copy(0xF08, 0x1100, min(rig.config.buffer_bytes - 3, 3000)))
    assert rig.device.block.overtakes


@_PcieRig.test
def ignores_completions_that_are_not_its_own(rig: _PcieRig) -> None:
    def among_strays(read: Header, tlp: Tlp) -> list[Tlp]:
        wrong = _changed(tlp, data=bytearray(len(tlp.data)))
        strays = [_changed(wrong, tag=tlp.tag ^ 1 << bit) for bit in (4, 5, 8, 9)]
        strays += [_changed(wrong, requester_id=_OTHER_CARD), _changed(wrong, byte_count=2048)]
        strays += [_changed(wrong, fmt_type=TlpType.CPL_LOCKED_DATA)]
        return [*strays, _changed(tlp, td=True, data=tlp.data + b"ECRC"), wrong]

    rig.device.block.tamper = among_strays
    rig.must_equal_golden(rig.copy(0xF8, 0x1000, 200))


@_PcieRig.test
def names_each_way_that_a_read_can_fail(rig: _PcieRig) -> None:
    device, copy = rig.device, rig.copy(0, 512, 64)
    device.read_timeout = _TIMEOUT
    places = (
        (copy, device.host.base + copy.code_offset, 0),
        (copy, device.host.base, 0),
        (rig.weight_read(), device.weights.base, 1),
    )
    for change, cause in (
        (_refusal(CplStatus.UR), Cause.UNSUPPORTED_REQUEST),
        (_refusal(0b111), Cause.UNSUPPORTED_REQUEST),
        (_refusal(CplStatus.CA), Cause.BUS_ERROR),
        (lambda tlp: [_changed(tlp, ep=True)], Cause.BUS_ERROR),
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


@_PcieRig.test
def times_out_when_due_and_ignores_the_late_answer(rig: _PcieRig) -> None:
    device, late = rig.device, list[Tlp]()
    device.read_timeout, device.timing = _TIMEOUT, Timing(_TIMEOUT - 50)
    rig.must_still_work()

    def hold_back_the_end(tlp: Tlp) -> list[Tlp]:
        if tlp.byte_count >= 200:
            return [tlp]
        late.append(tlp)
        return []

    device.set_timing(reorder=True)
    rig.spoil(device.host.base, hold_back_the_end)
    rig.must_fault(rig.copy(0, 512, 200), Cause.COMPLETION_TIMEOUT, 0)
    (cycles,) = rig.driver.read(registers.COUNTERS["cycles"][0])
    assert _TIMEOUT < cycles < _TIMEOUT + 200

    device.block.tamper = lambda read, tlp: [*late, tlp]
    for _ in range(10):  # until every slot has been used again
        rig.must_equal_golden(rig.copy(0, 512, 200))


@_PcieRig.test
def sends_no_request_without_bus_mastering(rig: _PcieRig) -> None:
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


@_PcieRig.test
def interrupts_once_for_each_event(rig: _PcieRig) -> None:
    device, high = rig.device, 0x77_0000_0000_0000
    device.root.mem_address_space.register_region(device.root.msi_region, high)
    resume(device.card.capability_write_qword)(PciCapId.MSI, 4, high)
    resume(device.card.msi_set_enable)(False)
    rig.driver.load(binary_of([isa.Interrupt(), isa.Halt()], rig.config))
    device.write_register(registers.EVENT_ENABLE.offset, Event.MARK | Event.DONE)
    device.write_register(registers.COMMAND.offset, Command.START)
    rig.idle(300)
    resume(device.card.msi_set_enable)(True)
    for event in (Event.MARK, Event.DONE):
        assert device.wait_for_interrupt(100)
        rig.idle(100)
        device.write_register(registers.EVENTS.offset, event)
    rig.idle(100)
    assert not device.message.is_set() and device.counts["tx"] == 2 + 2 * 3


@_PcieRig.test
def answers_every_request_that_needs_it(rig: _PcieRig) -> None:
    for kind, bar in ((TlpType.MEM_READ, 0xC000_0000), (TlpType.MEM_READ_64, 0xAB_0000_0000)):
        for enables in range(16):
            reply = rig.ask(_changed(_tlp(kind, bar, 4), first_be=enables))
            assert reply.data == registers.MAGIC.to_bytes(4, "little")
        for offset, size in ((0x40, 8), (0x45, 6), (0, 4096)):
            assert rig.ask(_tlp(kind, bar + offset, size)).status == CplStatus.CA
    for request in (
        _tlp(TlpType.MEM_READ_LOCKED, 0x46, 2),
        _tlp(TlpType.IO_READ, 0x44, 4),
        _tlp(TlpType.IO_WRITE, 0x44, 4, b"1234"),
        _tlp(TlpType.CFG_READ_1, 0x44, 4),
        *(_tlp(kind, 0x40, 8, b"12345678") for kind in (TlpType.SWAP, TlpType.CAS_64)),
    ):
        assert rig.ask(request).status == CplStatus.UR
    assert not any(rig.driver.read(*registers.SETUP))


@_PcieRig.test
def writes_only_whole_registers(rig: _PcieRig) -> None:
    offset = registers.WINDOW_BYTES.offset
    message = bytes.fromhex("74000001 0000 00 7f 0000 1234 00000048 ffffffff")  # a vendor's own
    for tlp in (
        _tlp(TlpType.MEM_WRITE_64, (0xAB << 32) + offset, 4, b"\x78\x56\x34\x12"),
        _tlp(TlpType.MEM_WRITE, offset, 3, b"abc"),
        _tlp(TlpType.MEM_WRITE, offset, 8, b"abcdefgh"),
        _changed(_tlp(TlpType.MEM_WRITE, offset, 4, b"abcd"), ep=True),
        message,
    ):
        rig.device.block.inject(tlp)
        assert rig.driver.read(registers.WINDOW_BYTES) == [0x1234_5678]


@_PcieRig.test
def takes_writes_while_its_replies_cannot_leave(rig: _PcieRig) -> None:
    device, offset = rig.device, registers.WINDOW_BYTES.offset
    device.timing = Timing(stalls=lambda channel, count: channel == "tx")
    for tag in range(40):
        read = _changed(_tlp(TlpType.MEM_READ, offset, 4), tag=tag, requester_id=_OTHER_CARD)
        device.block.inject(read)
    device.write_register(offset, 77)
    rig.idle(200)
    device.replies.clear()
    device.timing = Timing()
    rig.idle(300)
    values = [Tlp.unpack(reply).data[0] for reply in device.replies]
    assert len(values) == 40 and values == sorted(values) and values.count(77) >= 40 - 16
