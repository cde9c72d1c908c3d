"""Tests the PCIe shell against cocotbext-pcie's root complex and the rules in `tlp_rules`."""

from cocotb.task import resume
from cocotbext.pcie.core.caps import PciCapId
from cocotbext.pcie.core.tlp import CplStatus, Tlp, TlpType

from tpugen.spec import isa, registers
from tpugen.spec.faults import Cause
from tpugen.spec.registers import Command, Event
from tpugen_cosim.benches.pcie_rig import (
    OTHER_CARD,
    PCIE_SCENARIOS,
    TIMEOUT,
    PcieRig,
    changed,
    request,
)
from tpugen_cosim.benches.scenarios import SCENARIOS
from tpugen_cosim.hosts.memory import Timing
from tpugen_cosim.hosts.tlp_rules import Header
from tpugen_cosim.programs.assembly import binary_of

globals().update(PcieRig.tests([*SCENARIOS, *PCIE_SCENARIOS]))


@PcieRig.test
def ignores_completions_that_are_not_its_own(rig: PcieRig) -> None:
    def among_strays(read: Header, tlp: Tlp) -> list[Tlp]:
        wrong = changed(tlp, data=bytearray(len(tlp.data)))
        strays = [changed(wrong, tag=tlp.tag ^ 1 << bit) for bit in (4, 5, 8, 9)]
        strays += [changed(wrong, requester_id=OTHER_CARD), changed(wrong, byte_count=2048)]
        strays += [changed(wrong, fmt_type=TlpType.CPL_LOCKED_DATA)]
        return [*strays, changed(tlp, td=True, data=tlp.data + b"ECRC"), wrong]

    rig.device.block.completions.tamper = among_strays
    rig.must_equal_golden(rig.copy(0xF8, 0x1000, 200))


@PcieRig.test
def times_out_when_due_and_ignores_the_late_answer(rig: PcieRig) -> None:
    device, late = rig.device, list[Tlp]()
    device.read_timeout, device.timing = TIMEOUT, Timing(TIMEOUT - 50)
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
    assert TIMEOUT < cycles < TIMEOUT + 200

    device.block.completions.tamper = lambda read, tlp: [*late, tlp]
    for _ in range(10):  # until every slot has been used again
        rig.must_equal_golden(rig.copy(0, 512, 200))


@PcieRig.test
def interrupts_once_for_each_event(rig: PcieRig) -> None:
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


@PcieRig.test
def answers_every_request_that_needs_it(rig: PcieRig) -> None:
    for kind, bar in ((TlpType.MEM_READ, 0xC000_0000), (TlpType.MEM_READ_64, 0xAB_0000_0000)):
        for enables in range(16):
            reply = rig.ask(changed(request(kind, bar, 4), first_be=enables))
            assert reply.data == registers.MAGIC.to_bytes(4, "little")
        for offset, size in ((0x40, 8), (0x45, 6), (0, 4096)):
            assert rig.ask(request(kind, bar + offset, size)).status == CplStatus.CA
    refusals = (
        request(TlpType.MEM_READ_LOCKED, 0x46, 2),
        request(TlpType.IO_READ, 0x44, 4),
        request(TlpType.IO_WRITE, 0x44, 4, b"1234"),
        request(TlpType.CFG_READ_1, 0x44, 4),
        *(request(kind, 0x40, 8, b"12345678") for kind in (TlpType.SWAP, TlpType.CAS_64)),
    )
    with rig.reporting(err_unsupported_request=len(refusals)):
        assert {rig.ask(each).status for each in refusals} == {CplStatus.UR}
    assert not any(rig.driver.read(*registers.SETUP))


@PcieRig.test
def writes_only_whole_registers(rig: PcieRig) -> None:
    offset = registers.WINDOW_HIGH.offset
    message = bytes.fromhex("74000001 0000 00 7f 0000 1234 00000048 ffffffff")  # a vendor's own
    writes = (
        request(TlpType.MEM_WRITE_64, (0xAB << 32) + offset, 4, b"\x78\x56\x34\x12"),
        request(TlpType.MEM_WRITE, offset, 3, b"abc"),
        request(TlpType.MEM_WRITE, offset, 8, b"abcdefgh"),
        changed(request(TlpType.MEM_WRITE, offset, 4, b"abcd"), ep=True),
        message,
    )
    with rig.reporting(err_completer_abort=2, err_poisoned=1):
        for tlp in writes:
            rig.device.block.inject(tlp)
            assert rig.driver.read(registers.WINDOW_HIGH) == [0x1234_5678]


@PcieRig.test
def takes_writes_while_its_replies_cannot_leave(rig: PcieRig) -> None:
    device, offset = rig.device, registers.WINDOW_HIGH.offset
    device.timing = Timing(stalls=lambda channel, count: channel == "tx")
    for tag in range(40):
        read = changed(request(TlpType.MEM_READ, offset, 4), tag=tag, requester_id=OTHER_CARD)
        device.block.inject(read)
    device.write_register(offset, 77)
    rig.idle(200)
    device.replies.clear()
    device.timing = Timing()
    rig.idle(300)
    values = [Tlp.unpack(reply).data[0] for reply in device.replies]
    assert len(values) == 40 and values == sorted(values) and values.count(77) >= 40 - 16
