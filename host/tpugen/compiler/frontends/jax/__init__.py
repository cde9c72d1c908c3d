"""Turns a jaxpr into the graph. It needs the `jax` extra, so only `tpugen.jax` imports it."""
