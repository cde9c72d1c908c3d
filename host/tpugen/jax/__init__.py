"""Runs JAX functions on a TPU with floating point, or on a pod. It needs the `jax` extra."""

from tpugen.jax.jitted import Jitted, jit
from tpugen.jax.pmapped import Pmapped, pmap

__all__ = ["Jitted", "Pmapped", "jit", "pmap"]
