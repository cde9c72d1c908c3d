"""Lists configurations that, between them, take each parameter to an awkward value."""

from tpugen.spec.config import Config

SHAPES = {
    "8x8": Config(),
    "1x1": Config(rows=1, cols=1),
    "3x5": Config(rows=3, cols=5),
    "4x4": Config(rows=4, cols=4),
    "16x8": Config(rows=16, cols=8),
    "cramped": Config(
        rows=5,
        cols=3,
        buffer_bytes=1000,
        accumulator_rows=14,
        lanes=1,
        weight_fifo_rows=5,
        dma_fifo_words=32,
        sum_latency=3,
        buffer_latency=3,
        serial_rescale=1,
        save_luts=1,
        offset_bits=20,
    ),
    "compact": Config.preset("compact"),
    "16x16": Config(rows=16, cols=16),
    "wide": Config(rows=2, cols=11, lanes=11, sum_latency=2, host_port_bytes=16, buffer_latency=5),
    "train": Config.preset("train"),
    "train3x2": Config.preset("llm", rows=3, cols=2, accumulator_rows=64, buffer_bytes=8192),
    "llm": Config.preset("llm"),
    "pod3x2": Config.preset(
        "pod", rows=3, cols=2, accumulator_rows=64, buffer_bytes=32768, cmem_bytes=49152
    ),
    "edge": Config.preset("edge"),
    "edge3x2": Config.preset("edge", rows=3, cols=2, accumulator_rows=64, buffer_bytes=8192),
    "cached": Config(rows=2, cols=3, buffer_bytes=2048, cmem_bytes=12288),
    "bf16": Config(
        rows=2, cols=5, bf16=1, int4=1, sum_latency=5, weight_fifo_rows=5, buffer_latency=3
    ),
    "slow-train": Config.preset("train", rows=1, cols=1, buffer_latency=7, buffer_bytes=1000),
}
