"""Tests the AXI shell against cocotbext-axi."""

from typing import Any

from cocotb.task import resume
from cocotbext.axi import AxiResp

from tpugen.spec import registers
from tpugen_cosim.benches.rig import Rig
from tpugen_cosim.benches.scenarios import SCENARIOS
from tpugen_cosim.hosts.axi_host import AxiHost
from tpugen_cosim.hosts.memory import Timing


class _AxiRig(Rig):
    beat_channels = ("host_r", "host_aw", "host_w", "host_b")

    def make_host(self, dut: Any) -> AxiHost:
        return AxiHost(dut, self.config)


globals().update(_AxiRig.tests(SCENARIOS))


@_AxiRig.test
def lets_a_slave_take_address_or_data_first(rig: Rig) -> None:
    counts = rig.device.counts
    words = max(32 // (rig.config.bus_bits // 8 or rig.config.host_port_bytes), 1)
    for waits in (
        lambda channel, count: channel == "host_aw" and counts["host_w"] < words * (count + 1),
        lambda channel, count: channel == "host_w" and counts["host_aw"] <= count // words,
    ):
        rig.device.timing = Timing(2, waits)
        rig.must_equal_golden(rig.copy(0, 0xFE0, 64))
        beats = 32 // rig.config.host_port_bytes
        assert rig.device.host.writes == [(0xFE0, beats), (0x1000, beats)]


@_AxiRig.test
def refuses_to_write_part_of_a_register(rig: Rig) -> None:
    master, offset = rig.device.master, registers.WINDOW_HIGH.offset
    rig.device.write_register(offset, 0x1234_5678)
    assert resume(master.write)(offset + 1, b"\xff").resp == AxiResp.SLVERR
    assert resume(master.read)(offset + 1, 2).data == b"\x56\x34"


@_AxiRig.test
def serves_register_reads_and_writes_at_once(rig: Rig) -> None:
    rig.device.timing = Timing.at_random(1, 50, rig.between(0, 1 << 32))
    master, settings = rig.device.master, (*registers.SETUP, *registers.SHELL)
    values = {register: rig.between(0, (1 << 32) - 1) for register in settings}

    async def access_all() -> list[int]:
        for register, value in values.items():
            master.init_write(register.offset, value.to_bytes(4, "little"))
        identities = [await master.read_dword(registers.ID.offset) for _ in values]
        await master.wait_write()
        return identities

    assert set(resume(access_all)()) == {registers.MAGIC}
    stored = [registers.stored(register, value, rig.config) for register, value in values.items()]
    assert rig.driver.read(*settings) == stored
