"""Describes the boards, and builds bitstreams for them. These names are the public API."""

from tpugen_synth.boards import BOARDS, Board
from tpugen_synth.flash import flash
from tpugen_synth.flow import synthesize
from tpugen_synth.report import Report
from tpugen_synth.resources import Resources

__all__ = ["BOARDS", "Board", "Report", "Resources", "flash", "synthesize"]
