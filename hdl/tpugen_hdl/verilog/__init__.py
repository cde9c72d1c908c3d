"""Writes Verilog-2005 that keeps the source's names, structure and docstrings.

Amaranth's own Verilog comes through Yosys, which numbers every wire, leaves widths to the
language's rules, and relies on a trigger that SystemVerilog does not fire.
"""

from tpugen.spec.names import DEFAULT_NAME
from tpugen_hdl.verilog.files import COMPILED_APART, REPEATED, convert

__all__ = ["COMPILED_APART", "REPEATED", "TOP", "convert"]

TOP = f"{DEFAULT_NAME}_top"
