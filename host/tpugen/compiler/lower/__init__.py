"""Lowers the graph to kernels, and decides where each operator runs and what is fused."""
