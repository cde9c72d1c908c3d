"""Stands in for LitePCIe's 7-series PHY, as the plain hard block on that PHY's pins."""

import cocotb

from tpugen_cosim.hosts.hard_block import HardBlock


class LitePciePhy(HardBlock):
    """Models the PHY, which cannot hold reads back, and sends an interrupt's message itself."""

    _inward_pins = tuple(f"phy_source_{pin}" for pin in ("valid", "ready", "dat", "be", "last"))
    _outward_pins = tuple(f"phy_sink_{pin}" for pin in ("valid", "ready", "dat", "be", "last"))

    @staticmethod
    def on_pins(beat: bytes) -> bytes:
        return beat[3::-1] + beat[:3:-1]

    def _takes_reads(self) -> bool:
        return True

    def _show_settings(self) -> None:
        function, dut, limits = self.function, self.dut, self.function.pcie_cap
        dut.phy_id.value = int(function.pcie_id)
        dut.phy_bus_master_enable.value = function.bus_master_enable
        dut.phy_max_payload_size.value = 128 << limits.max_payload_size
        dut.phy_max_request_size.value = 128 << limits.max_read_request_size
        dut.phy_msi_enable.value = self.msi.msi_enable

    def _shown_settings(self) -> tuple[int, ...]:
        names = ("id", "bus_master_enable", "max_payload_size", "max_request_size")
        return tuple(int(getattr(self.dut, f"phy_{name}").value) for name in names)

    def _step_outward(self) -> None:
        dut = self.dut
        if dut.phy_sink_valid.value:
            assert dut.phy_sink_first.value == (not self._outward), "first is wrong"
        super()._step_outward()
        if dut.phy_msi_valid.value and dut.phy_msi_ready.value:
            cocotb.start_soon(self.msi.issue_msi_interrupt(int(dut.phy_msi_dat.value)))
        dut.phy_msi_ready.value = bool(dut.phy_msi_valid.value) and not self._timing().stalls(
            "msi", 0
        )
