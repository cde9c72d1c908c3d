"""Compiles networks for a generated TPU, and runs them. The names here are the public API."""

import importlib

from tpugen.analysis.batches import batched
from tpugen.analysis.estimate import Estimate, estimate
from tpugen.analysis.sweep import sweep
from tpugen.analysis.timeline import save_timeline
from tpugen.firmware.export import export
from tpugen.language.generation import Generation, generate
from tpugen.program import Program, compile, load
from tpugen.runtime.check import check
from tpugen.runtime.device import Device, Memory
from tpugen.runtime.driver import DeviceTimeout
from tpugen.runtime.pods import Pod, Slice, open_pod
from tpugen.runtime.tpu import Result, Tpu, open
from tpugen.spec.config import Config
from tpugen.spec.errors import CheckError, DeviceError, InputError, ToolError, TpugenError
from tpugen.spec.faults import Cause, DeviceFault
from tpugen.spec.registers import Counters

__all__ = [
    "Cause",
    "CheckError",
    "Config",
    "Counters",
    "Device",
    "DeviceError",
    "DeviceFault",
    "DeviceTimeout",
    "Estimate",
    "Generation",
    "InputError",
    "Memory",
    "Pod",
    "Program",
    "Result",
    "Slice",
    "ToolError",
    "Tpu",
    "TpugenError",
    "batched",
    "check",
    "compile",
    "estimate",
    "export",
    "generate",
    "load",
    "open",
    "open_pod",
    "save_timeline",
    "sweep",
]


def __getattr__(name: str) -> object:
    """Loads `tpugen.jax` at its first use, as JAX is an optional extra and is slow to load."""
    if name == "jax":
        return importlib.import_module("tpugen.jax")
    raise AttributeError(f"module 'tpugen' has no attribute {name!r}")
