"""Defines kernels, the compiler's second level.

A kernel is work for one of the core's units, on strided views of buffers, in any element type.
"""

# ruff: noqa: F401
from tpugen.compiler.kernels.contractions import Box, Clamp, Contraction, Residual, Shape
from tpugen.compiler.kernels.listing import Kernels
from tpugen.compiler.kernels.maps import Lazy, Map
from tpugen.compiler.kernels.views import Axis, Buffer, Move, NoView, Role, Space, View
from tpugen.compiler.kernels.work import (
    Copy,
    Exchange,
    Kernel,
    Lookup,
    Loop,
    Overlap,
    Pair,
    Transposition,
)
