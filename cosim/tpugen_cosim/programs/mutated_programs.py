"""Changes a few fields of valid programs, which the core must survive."""

import dataclasses
import random

from tpugen.compiler.image.binary import Binary
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.encoding import decode, format_of
from tpugen_cosim.programs.random_programs import random_program


def mutated_program(config: Config, seed: int) -> Binary:
    """Returns a random program with one to three fields changed.

    Each of those fields gets a flipped bit, an extreme value or random bits.
    """
    binary, pick = random_program(config, seed), random.Random(seed)
    fields, start = [], 0
    for op in decode(binary.code, config):
        layout = format_of(type(op), config)
        fields += [(start, isa.OPCODE_BITS)]
        fields += [(start + field.offset, field.width) for field in layout.fields if field.width]
        start += 8 * isa.WORD_BYTES * layout.words
    bits = int.from_bytes(binary.code, "little")
    for offset, width in pick.sample(fields, pick.randint(1, 3)):
        ones = (1 << width) - 1
        old = bits >> offset & ones
        choices = (old ^ 1 << pick.randrange(width), 0, ones, pick.getrandbits(width))
        bits ^= (old ^ pick.choice([new for new in choices if new != old])) << offset
    return dataclasses.replace(binary, code=bits.to_bytes(len(binary.code), "little"))
