"""Simulates a RISC-V system with the TPU in it, under Verilator. It needs the `soc` extra."""
