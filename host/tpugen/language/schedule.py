"""Cuts a text into steps that suit a core. Their order and cycles do not depend on the tokens."""

from collections.abc import Iterator

from tpugen.compiler.frontends.language.architecture import Architecture
from tpugen.compiler.frontends.language.formats import WeightFormat
from tpugen.compiler.frontends.language.layers import CHOICES, Step
from tpugen.compiler.lower.context import BYTES_FOR_A_BANK, has_float_lanes
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError

PRESET = "llm"
_LEAST_STRIDE, _STRIDES = 16, 8
_LEAST_BATCH = 8
Placed = tuple[int, Step]  # with the position of its first token


def require_core(config: Config, format: WeightFormat) -> None:
    if not (has_float_lanes(config) and config.far_row_bytes):
        raise InputError(
            f"a language model needs bf16, vector, sparse, offset_bits=32 and {BYTES_FOR_A_BANK} "
            f"bytes of buffer for each bank, and the core is {config}; use --preset {PRESET}"
        )
    if format.name in ("fp8", "int4") and not getattr(config, format.name):
        raise InputError(f"{format.name} weights need a core with {format.name}=1")


def length_for(places: int) -> int:
    """Rounds a number of places in the caches up, so that few programs serve a long text.

    It goes up to a multiple of 16, or for a longer text by less than an eighth.
    """
    stride = max(_LEAST_STRIDE, (1 << places.bit_length() - 1) // _STRIDES)
    return places + -places % stride


def token_step(position: int, sequences: int = 1) -> Step:
    return Step(1, length_for(position + 1), (CHOICES,), sequences)


def batches(
    tokens: int, sizes: Architecture, config: Config, outputs: tuple[str, ...] = ()
) -> Iterator[Placed]:
    """Cuts the first `tokens` of a text into steps of about equal size, and yields them.

    The steps are as few as they can be while each one's tensors stay in the buffer.
    """
    token_bytes = 6 * sizes.hidden + 8 * sizes.width  # the most that is alive, in the perceptron
    most = min(config.buffer_bytes * 3 // 4 // token_bytes, config.chunk_rows)
    count = -(-tokens // max(most, _LEAST_BATCH))
    for number in range(count):
        start, stop = tokens * number // count, tokens * (number + 1) // count
        yield start, Step(stop - start, length_for(stop), outputs)
