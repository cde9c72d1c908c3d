"""Writes programs whose sums are only their biases, so each lies where a rescale is hardest."""

import random

import numpy as np

from tpugen.compiler.image.binary import Binary
from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.isa import Unit
from tpugen_cosim.programs.assembly import binary_of

_LARGEST = (1 << 31) - 1


def rescale_program(config: Config, seed: int) -> Binary:
    pick, cols = random.Random(seed), config.cols
    groups = max(min(config.buffer_bytes, 1024) // cols, 1)
    channels = np.array([_channel(pick) for _ in range(groups * cols)], isa.CHANNEL_PARAMETERS)
    rows = np.zeros((groups, isa.PARAMETER_ROWS + 1, cols), np.int8)
    rows[:, :-1] = channels.view(np.int8).reshape(groups, cols, -1).swapaxes(1, 2)
    program = [
        isa.ReadWeights(rows=rows.size // cols),
        isa.Matmul(groups=groups, last_cols=cols),
        isa.Activate(groups=groups, last_cols=cols, signal=1 << Unit.STORE),
        isa.WriteHost(length=len(channels), wait=1 << Unit.ACTIVATE),
        isa.Halt(),
    ]
    return binary_of(program, config, bytes(len(channels)), rows.tobytes())


def _channel(pick: random.Random) -> tuple[int, int, int]:
    """Returns the bias, multiplier and shift of a channel that is hard to rescale.

    Either its rounding carries out of 32 bits, or it lies just to one side of a step in the result.
    """
    sign = pick.choice([1, -1])
    if pick.random() < 0.2:
        return sign * _LARGEST, _LARGEST, pick.randrange(1 << isa.SHIFT_BITS)
    multiplier, shift = pick.randrange(1 << 30, 1 << 31), pick.randint(1, 24)
    step = (((2 * pick.randrange(64) + 1) << shift) - 1 << 30) // multiplier
    return sign * (step + pick.randint(-1, 2)), multiplier, shift
