"""Writes seeded random programs that use every instruction and field, and whose units overlap."""

from tpugen.compiler.image.binary import Binary
from tpugen.spec.config import Config
from tpugen_cosim.programs.author import Author
from tpugen_cosim.programs.cmem_author import CmemAuthor
from tpugen_cosim.programs.loop_author import LoopAuthor
from tpugen_cosim.programs.sparse_author import SparseAuthor


def random_program(
    config: Config, seed: int, actions: int = 12, *, large: bool = False, cmem_base: int = 0
) -> Binary:
    """Returns a random program whose result is the same from any first state.

    The program reads no byte that it has not written. A `large` one ranges over up to 64 KiB of the
    buffer, and some of its loops are long. Its addresses in CMEM start at `cmem_base`.
    """
    author: type = LoopAuthor if config.bf16 or config.vector else Author
    author = SparseAuthor if config.sparse else author
    if config.cmem_bytes:
        author = type("Both", (CmemAuthor, author), {"base": cmem_base})
    return author(config, seed, large).program(actions)
