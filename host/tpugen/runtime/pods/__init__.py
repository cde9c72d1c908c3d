"""Pods: one controller runs programs on slices of their chips, and moves results between those."""

from tpugen.runtime.pods.pod import Pod, Slice, open_pod

__all__ = ["Pod", "Slice", "open_pod"]
