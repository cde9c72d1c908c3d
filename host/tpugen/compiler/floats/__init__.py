"""The passes for graphs of floats, which run on the MXU in bf16 or FP8 and on the vector unit."""

from tpugen.compiler.floats.bags import fuse_bags
from tpugen.compiler.floats.epilogues import fuse_epilogues
from tpugen.compiler.floats.lowering import is_real, lower, runs_on_device
from tpugen.compiler.floats.memory import allocate
from tpugen.compiler.floats.overlap import pair_lookups
from tpugen.compiler.floats.schedule import Scheduler

__all__ = [
    "Scheduler",
    "allocate",
    "fuse_bags",
    "fuse_epilogues",
    "is_real",
    "lower",
    "pair_lookups",
    "runs_on_device",
]
