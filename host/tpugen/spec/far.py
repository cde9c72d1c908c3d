"""Defines far addresses, by which the DMAs and the fetcher reach weight memory, not the window."""

from typing import Any

from tpugen.spec import isa
from tpugen.spec.config import Config

FAR_BIT = 31
FAR = 1 << FAR_BIT  # the address of the first byte of row 0


def far_bytes(rows: Any, config: Config) -> Any:
    """Returns how many bytes of the granted `rows` have far addresses.

    `rows` may be a number or an RTL value. No beat may reach past those bytes.
    """
    bits = config.host_port_bytes.bit_length() - 1
    return rows * config.far_row_bytes >> bits << bits


def is_far(op: isa.Instruction, config: Config) -> bool:
    return bool(config.far_row_bytes) and isinstance(op, isa.Transfer) and op.host >= FAR
