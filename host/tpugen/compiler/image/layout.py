"""Defines the records of a program file, as docs/program.md describes them.

Every word is little-endian.
"""

import enum
import hashlib

import numpy as np

MAGIC = b"TPUGEN\r\n"
FORMAT_VERSION = 2
SEALED_FROM = 40  # the SHA-256 covers the file from here, in every format
CHECKED_FROM = 48  # the CRC covers the image from here
ALIGNMENT = 8

BYTE, WORD, INTEGER, FLOAT = map(np.dtype, ("u1", "<u4", "<i4", "<f4"))
# Items that lie one after another, from that offset in the file.
SPAN = np.dtype([("offset", WORD), ("count", WORD)])


def _record(**fields: np.dtype) -> np.dtype:
    return np.dtype(list(fields.items()))


HEADER = _record(
    magic=np.dtype("S8"),
    seal=np.dtype("V32"),
    format=WORD,
    crc=WORD,
    image_bytes=WORD,
    isa_version=WORD,
    weight_pitch=WORD,
    settings=SPAN,
    tensors=SPAN,
    stages=SPAN,
    graph=SPAN,
)
SETTING = _record(name=SPAN, value=WORD, register=WORD)
TENSOR = _record(
    name=SPAN,
    type=WORD,
    role=WORD,
    partner=WORD,
    bytes=WORD,
    shape=SPAN,
    scales=SPAN,
    zero_points=SPAN,
    axis=WORD,
    data=SPAN,
)
STAGE = _record(
    inputs=SPAN,
    outputs=SPAN,
    operators=SPAN,
    labels=SPAN,
    code=SPAN,
    constants=SPAN,
    weights=SPAN,
    code_offset=WORD,
    instructions=WORD,
)
PLACE = _record(tensor=WORD, space=WORD, offset=WORD, bytes=WORD)
OPERATOR = _record(name=SPAN, inputs=SPAN, outputs=SPAN, attributes=SPAN)
ATTRIBUTE = _record(name=SPAN, value=FLOAT)
LABEL = _record(name=SPAN, instruction=WORD)

# A tensor's type is its place here. The device takes none of the others.
TYPES = (
    *("other", "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "float32", "float64", "bfloat16", "float8_e4m3fn", "float8_e5m2"),
)


class Role(enum.IntFlag):
    """Says what a tensor is for.

    A tensor that has no role only passes from one stage or operator to another.
    """

    INPUT = 1
    OUTPUT = 2
    STATE = 4
    CONSTANT = 8


class Space(enum.IntEnum):
    HOST = 0  # wherever the host likes
    WINDOW = 1
    WEIGHTS = 2


def seal_of(content: bytes | bytearray) -> bytes:
    return hashlib.sha256(memoryview(content)[SEALED_FROM:]).digest()
