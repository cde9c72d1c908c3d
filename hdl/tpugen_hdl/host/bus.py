"""The core's ports, seen from the core. `docs/integration.md` states their rules."""

import enum

from amaranth import C, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import registers
from tpugen.spec.config import Config
from tpugen.spec.depths import BURST_BEATS
from tpugen.spec.errors import InputError
from tpugen.spec.faults import Cause
from tpugen.spec.isa import WORD_BYTES
from tpugen_hdl.pipeline import select

HOST_ADDRESS_BITS = 64


class Error(enum.IntEnum):
    """What a memory says of a beat or a burst. Each stops the run, with the cause of its name."""

    NONE = 0
    BUS_ERROR = 1
    UNSUPPORTED_REQUEST = 2
    COMPLETION_TIMEOUT = 3


def cause_of(error: Value) -> Value:
    return select(error, [C(Cause[kind.name], Cause) for kind in Error])


def require_narrow_port(config: Config) -> None:
    if config.host_port_bytes != WORD_BYTES:
        raise InputError(
            f"the shells are {WORD_BYTES} bytes wide, so host_port_bytes must be {WORD_BYTES}, "
            f"not {config.host_port_bytes}"
        )


def read_bus(address_bits: int, data_bytes: int) -> wiring.Signature:
    """Requests for bursts, whose beats come back in order and cannot be refused."""
    return wiring.Signature(
        {
            "valid": Out(1),
            "ready": In(1),
            "address": Out(address_bits),
            "beats": Out(range(BURST_BEATS + 1)),
            "data_valid": In(1),
            "data": In(8 * data_bytes),
            "error": In(Error),
        }
    )


def write_bus(
    data_bytes: int = WORD_BYTES, address_bits: int = HOST_ADDRESS_BITS
) -> wiring.Signature:
    """Beats that each repeat their burst's `address` and `beats`; one response to a burst."""
    return wiring.Signature(
        {
            "valid": Out(1),
            "ready": In(1),
            "address": Out(address_bits),
            "beats": Out(range(BURST_BEATS + 1)),
            "data": Out(8 * data_bytes),
            "strobe": Out(data_bytes),
            "last": Out(1),
            "response_valid": In(1),
            "error": In(Error),
        }
    )


def register_bus() -> wiring.Signature:
    """A write takes one cycle. `read_data` follows `address` a cycle later, with no side effect."""
    return wiring.Signature(
        {
            "address": In(registers.ADDRESS_BITS),
            "write": In(1),
            "write_data": In(32),
            "read_data": Out(32),
        }
    )
