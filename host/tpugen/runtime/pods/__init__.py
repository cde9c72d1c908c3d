"""Drives pods. One controller runs programs on slices of a pod, and moves results between them."""

from tpugen.runtime.pods.pod import Pod, Slice, open_pod

__all__ = ["Pod", "Slice", "open_pod"]
