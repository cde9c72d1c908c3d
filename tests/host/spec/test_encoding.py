import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpugen import Cause, Config, DeviceFault
from tpugen.spec import isa
from tpugen.spec.disassembly import disassemble
from tpugen.spec.encoding import assemble, decode, encode, format_of
from tpugen_cosim.shapes import SHAPES


@given(st.data(), st.sampled_from(list(SHAPES.values())))
def test_every_instruction_survives_encoding(data, config):
    program = []
    for kind in isa.instructions(config):
        ranges = {field.name: field.values for field in format_of(kind, config).fields}
        program.append(kind(**{n: data.draw(st.integers(r[0], r[-1])) for n, r in ranges.items()}))
    assert list(decode(assemble(program, config), config)) == program


def test_fields_follow_the_opcode_from_the_lowest_bit():
    bits = 10 | 1 << 6 | 0x12345 << 16 | (9 - 1) << 48
    instruction = isa.ReadWeights(wait=1, first=0x12345, rows=9)
    assert encode(instruction, Config()) == bits.to_bytes(16, "little")
    assert disassemble(instruction) == "READ_WEIGHTS wait=LOAD first=74565 rows=9"


def test_a_value_that_does_not_fit_is_never_truncated():
    with pytest.raises(ValueError, match="address must be from 0 to 65535, not 65536"):
        encode(isa.ReadHost(address=65536), Config())


def test_blank_memory_is_illegal():
    with pytest.raises(DeviceFault) as caught:
        list(decode(encode(isa.Nop(), Config()) + bytes(8), Config()))
    assert (caught.value.cause, caught.value.index) == (Cause.ILLEGAL_INSTRUCTION, 1)
