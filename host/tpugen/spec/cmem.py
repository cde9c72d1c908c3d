"""Places CMEM, the chip's own memory, among the DMAs' byte addresses and the weight rows."""

import dataclasses
import functools
from typing import Any

from tpugen.spec import isa
from tpugen.spec.config import Config
from tpugen.spec.link import row_pitch

CMEM_BIT = 30
CMEM = 1 << CMEM_BIT  # the DMAs' address of its first byte, and the number of its first row
SHARED_BIT = 29
# From this byte on, words take turns between the CMEMs of a chip's first core and its second.
SHARED = 1 << SHARED_BIT
BANKS = 4
FILL_ROWS = 64  # that FILL_CMEM has in flight


def in_cmem(address: Any) -> Any:
    """Returns whether a byte address or a row is in CMEM. It may be a number or an RTL value."""
    return address >> CMEM_BIT == 1


def uses_cmem(op: isa.Instruction, config: Config) -> bool:
    first = op.host if isinstance(op, isa.Transfer) else getattr(op, "first", 0)
    return bool(config.cmem_bytes) and in_cmem(first)


def pitch(config: Config) -> int:
    """Returns the bytes from one row of CMEM to the next."""
    return row_pitch(config.cols)


def word_bytes(config: Config) -> int:
    """Returns the bytes that a bank of CMEM moves in a cycle."""
    return max(config.host_port_bytes, pitch(config))


@functools.cache
def as_weight_memory(config: Config) -> Config:
    """Returns a copy of `config` whose weight memory is as quick as its CMEM."""
    quick = dict.fromkeys(("weight_bandwidth", "shared_port", "bursts_in_flight", "bus_bits"), 0)
    return dataclasses.replace(config, **quick, weight_latency=latency(bool(config.links)))


def latency(has_sibling: bool) -> int:
    """Returns the cycles from an access to CMEM until its answer.

    With a sibling core, all accesses take as long as those that go to the sibling's CMEM.
    """
    return 7 if has_sibling else 3
