"""Simulation of the generated RTL: the cocotb regression and the native `rtl` device."""
