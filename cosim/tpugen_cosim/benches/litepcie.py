"""Tests the PCIe shell on LitePCIe's PHY interface. The `pcie` bench tests its endpoint."""

from tpugen_cosim.benches.pcie_rig import PCIE_SCENARIOS, PcieRig
from tpugen_cosim.benches.scenarios import SCENARIOS


class _PhyRig(PcieRig):
    adapter = "litepcie"


globals().update(_PhyRig.tests([*SCENARIOS, *PCIE_SCENARIOS]))
