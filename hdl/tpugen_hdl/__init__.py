"""Describes the TPU in Amaranth. Each block is a component that another design can place."""

from tpugen_hdl.axi.shell import AxiShell
from tpugen_hdl.core import Core
from tpugen_hdl.generator import generate
from tpugen_hdl.matrix.mxu import Mxu
from tpugen_hdl.matrix.pe import ProcessingElement
from tpugen_hdl.memory.accumulators import Accumulators
from tpugen_hdl.memory.buffer import UnifiedBuffer
from tpugen_hdl.memory.weight_fifo import WeightFifo
from tpugen_hdl.pcie.shell import PcieShell
from tpugen_hdl.wishbone.shell import WishboneShell

__all__ = [
    "Accumulators",
    "AxiShell",
    "Core",
    "Mxu",
    "PcieShell",
    "ProcessingElement",
    "UnifiedBuffer",
    "WeightFifo",
    "WishboneShell",
    "generate",
]
