"""Holds the parameters that the SparseCore's blocks share."""

from dataclasses import dataclass

from amaranth import Value
from amaranth.lib import data

from tpugen.spec import isa, sparse
from tpugen.spec.config import Config
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.unit import layout_of, view


@dataclass(frozen=True)
class SparseShape:
    """The SparseCore moves words of `word_bytes`. Each takes `word_rows` rows of weight memory."""

    indexed: data.StructLayout  # the fields with which both instructions begin
    gather: data.StructLayout
    scatter: data.StructLayout
    word_bytes: int
    word_rows: int
    row_bytes: int
    buffer: BufferShape
    has_cmem: bool

    @classmethod
    def of(cls, config: Config) -> "SparseShape":
        return cls(
            indexed=layout_of(isa.Indexed, config),
            gather=layout_of(isa.Gather, config),
            scatter=layout_of(isa.Scatter, config),
            word_bytes=sparse.word_bytes(config),
            word_rows=sparse.word_rows(config),
            row_bytes=config.cols,
            buffer=BufferShape.of(config),
            has_cmem=bool(config.cmem_bytes),
        )

    @property
    def instruction_bits(self) -> int:
        return max(self.gather.size, self.scatter.size)

    def views(self, instruction: Value) -> tuple[data.View, data.View]:
        """Reads an instruction both as a GATHER and as a SCATTER."""
        return view(self.gather, instruction), view(self.scatter, instruction)
