"""Simulates the generated RTL, for the cocotb regression and the native `rtl` device."""
