"""Tests the PCIe shell for UltraScale+ against cocotbext-pcie's model of that hard block."""

from unittest import mock

from cocotbext.pcie.core.tlp import CplStatus, Tlp, TlpType
from cocotbext.pcie.xilinx.us.tlp import Tlp_us

from tpugen.spec import registers
from tpugen.spec.faults import Cause
from tpugen.spec.registers import Command, Event
from tpugen_cosim.benches.pcie_rig import PCIE_SCENARIOS, PcieRig, changed, request
from tpugen_cosim.benches.scenarios import SCENARIOS
from tpugen_cosim.programs.assembly import golden_outcome


class _BlockRig(PcieRig):
    adapter = "ultrascale"
    beat_channels = ("rc", "rq")


globals().update(_BlockRig.tests([*SCENARIOS, *PCIE_SCENARIOS]))


@_BlockRig.test
def lets_no_interrupt_or_reply_pass_a_write(rig: PcieRig) -> None:
    device, binary = rig.device, rig.copy(7, 0x1FC1, 200)
    wanted, device.block.write_cycles = golden_outcome(binary, rig.config).window, 300
    rig.driver.execute(binary)
    assert device.window_at_interrupt.startswith(wanted)

    binary = rig.copy(7, 0x1FC1, 200)
    rig.driver.load(binary)
    device.write_register(registers.EVENT_ENABLE.offset, 0)
    device.write_register(registers.COMMAND.offset, Command.START)
    while rig.driver.read(registers.EVENTS) != [Event.DONE]:
        pass
    assert device.host.content.startswith(golden_outcome(binary, rig.config).window)


@_BlockRig.test
def answers_reads_and_refuses_long_ones(rig: PcieRig) -> None:
    bar = rig.device.card.bar_addr[0]
    for enables in (0b1111, 0b0110, 0):
        reply = rig.ask(changed(request(TlpType.MEM_READ, bar, 4), first_be=enables))
        assert reply.data == registers.MAGIC.to_bytes(4, "little")
    with rig.reporting(err_completer_abort=2, cfg_err_cor_in=2):
        for offset, size in ((0x45, 6), (0, 4096)):
            assert rig.ask(request(TlpType.MEM_READ, bar + offset, size)).status == CplStatus.CA


@_BlockRig.test
def trusts_nothing_that_the_block_discontinues(rig: PcieRig) -> None:
    def discontinued(pack: object) -> object:
        return lambda tlp: pack(changed_here(tlp))  # type: ignore[operator]

    def changed_here(tlp: Tlp) -> Tlp:
        is_data = tlp.is_completion() and tlp.data == bytes(rig.device.host.content[:64])
        tlp.discontinue = is_data or tlp.data == b"lost"
        return tlp

    offset = registers.WINDOW_BYTES.offset
    rig.device.write_register(offset, 77)
    with mock.patch.object(Tlp_us, "pack_us_cq", discontinued(Tlp_us.pack_us_cq)):
        rig.device.write_register(offset, int.from_bytes(b"lost", "little"))
        assert rig.driver.read(registers.WINDOW_BYTES) == [77]
    with mock.patch.object(Tlp_us, "pack_us_rc", discontinued(Tlp_us.pack_us_rc)):
        with rig.reporting(err_poisoned=1, cfg_err_uncor_in=1):
            rig.must_fault(rig.copy(0, 512, 64), Cause.BUS_ERROR, 0)
    rig.must_still_work()
