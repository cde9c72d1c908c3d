"""Tests the Wishbone shell against cocotbext-wishbone."""

from typing import Any

from cocotb.task import resume

from tpugen.spec import registers
from tpugen_cosim.benches.rig import Rig
from tpugen_cosim.benches.scenarios import SCENARIOS
from tpugen_cosim.hosts.wishbone_host import ERR, WishboneHost


class _WishboneRig(Rig):
    beat_channels = ("memory",)

    def make_host(self, dut: Any) -> WishboneHost:
        return WishboneHost(dut, self.config)


globals().update(_WishboneRig.tests(SCENARIOS))


@_WishboneRig.test
def refuses_to_write_part_of_a_register(rig: Rig) -> None:
    offset = registers.WINDOW_HIGH.offset
    rig.device.write_register(offset, 0x1234_5678)
    assert resume(rig.device.access)(offset, 0xFFFF_FFFF, 0b0110).ack == ERR
    assert resume(rig.device.access)(offset, None, 0b0110).datrd == 0x1234_5678
