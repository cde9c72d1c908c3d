"""Emits steps, the compiler's third level, and then the binary.

A step is an instruction with the bytes that it uses.
"""
