"""Describes a small GPU core to measure the TPU against. Nothing in the TPU depends on it."""

from tpugen_simt.comparison import compare
from tpugen_simt.driver import Simt
from tpugen_simt.kernel import compile_kernel
from tpugen_simt.rtl.core import generate
from tpugen_simt.spec import SimtConfig, SimtFault

__all__ = ["Simt", "SimtConfig", "SimtFault", "compare", "compile_kernel", "generate"]
