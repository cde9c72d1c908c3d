"""The cores to which the area model is fitted, and those on which it is then tried."""

from tpugen import Config
from tpugen.spec.config import KIB, MIB


def _core(array: str, preset: str = "default", **settings: int) -> Config:
    rows, cols = map(int, array.split("x"))
    return Config.preset(preset, rows=rows, cols=cols, **settings)


FITTED = [
    _core("8x8"),
    _core("2x2", "train"),
    _core("1x1", "tiny"),
    _core("4x2", "nano"),
    _core("8x8", "compact"),
    _core("4x4", bf16=1),
    _core("16x16"),
    _core("32x32", host_port_bytes=32),
    _core("3x5", sum_latency=3, buffer_latency=6, buffer_bytes=MIB, accumulator_rows=64),
    _core("24x4", lanes=4, offset_bits=20, buffer_bytes=32 * KIB, dma_fifo_words=64),
    _core("4x16", save_luts=1, host_port_bytes=16, accumulator_rows=4096, serial_rescale=1),
    _core("8x8", bf16=1, fp8=1, sparse=1, buffer_bytes=32 * KIB),
    _core("4x4", "small", weight_fifo_rows=16, buffer_bytes=2 * KIB),
    _core("4x8", bf16=1, vector=1, sum_latency=6, lanes=1),
    _core("6x3", bf16=1, fp8=1),
    _core("64x8", lanes=2, buffer_bytes=4 * MIB, weight_fifo_rows=1024),
    _core("2x2", bf16=1, sparse=1, save_luts=1),
    _core("2x24", lanes=3, buffer_latency=7, sum_latency=2),
]
# These give the costs of the links, CMEM, int4 and integer lanes, as what the other terms leave.
WITH_OPTIONS = [
    _core("2x2", links=2),
    _core("2x2", bf16=1, links=4),
    _core("9x2", links=3, link_bytes=8),
    _core("9x1", links=6, cmem_bytes=64 * KIB),
    _core("2x2", cmem_bytes=16 * KIB),
    _core("1x16", lanes=1, cmem_bytes=256 * KIB),
    _core("8x8", "edge"),
    _core("8x8", int4=1),
]
IN_SILICON = [FITTED[n] for n in (0, 1, 2, 5, 6)]

HELD_OUT = [
    _core("2x2"),
    _core("4x4", "small"),
    _core("6x6", accumulator_rows=256, buffer_bytes=128 * KIB),
    _core("12x12"),
    _core("16x8", save_luts=1, lanes=2, offset_bits=24),
    _core("8x16", serial_rescale=1, host_port_bytes=16, buffer_bytes=512 * KIB),
    _core("20x20", sum_latency=2, accumulator_rows=2048),
    _core("48x48"),
    _core("6x6", bf16=1, fp8=1),
    _core("4x4", "pod"),
]
