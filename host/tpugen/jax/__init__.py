"""Runs JAX functions on a TPU with floating point. It needs the `jax` extra."""

from tpugen.jax.jitted import Jitted, jit

__all__ = ["Jitted", "jit"]
