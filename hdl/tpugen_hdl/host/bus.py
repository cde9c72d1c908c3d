"""Defines the core's ports, seen from the core. `docs/integration.md` states their rules."""

import enum

from amaranth import C, Module, Value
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
LONGEST_BURST = 256  # beats, as AXI allows, once a burst is cut into a narrower bus's words


class Error(enum.IntEnum):
    """A memory says this of a beat or a burst. Each stops the run, with the cause of its name."""

    NONE = 0
    BUS_ERROR = 1
    UNSUPPORTED_REQUEST = 2
    COMPLETION_TIMEOUT = 3


def cause_of(error: Value) -> Value:
    return select(error, [C(Cause[kind.name], Cause) for kind in Error])


def require_narrow_port(config: Config) -> None:
    if config.host_port_bytes != WORD_BYTES:
        raise InputError(
            f"the PCIe and UART shells are {WORD_BYTES} bytes wide, so host_port_bytes must be "
            f"{WORD_BYTES}, not {config.host_port_bytes}"
        )


def read_bus(address_bits: int, data_bytes: int) -> wiring.Signature:
    """The core requests bursts, whose beats come back in order and cannot be refused."""
    return wiring.Signature(
        {
            "valid": Out(1),  # a request is offered, and holds still until it is taken
            "ready": In(1),  # the memory takes it
            "address": Out(address_bits),  # of its first beat
            "beats": Out(range(BURST_BEATS + 1)),  # in the burst
            "data_valid": In(1),  # a beat arrives
            "data": In(8 * data_bytes),  # its bytes
            "error": In(Error),  # whether it is bad, and why
        }
    )


def stalling_read_bus(data_bytes: int) -> wiring.Signature:
    """Returns a bus like `read_bus`, whose beats wait for `data_ready`.

    That stays high until one comes.
    """
    members = dict(read_bus(HOST_ADDRESS_BITS, data_bytes).members)
    members["data_ready"] = Out(1, init=1)  # the beat is taken
    return wiring.Signature(members)


def wire_up(m: Module, user: wiring.PureInterface, bus: wiring.PureInterface) -> None:
    """Joins the members that two buses have in common, whatever their widths."""
    for name in (name for name in user.signature.members if name in bus.signature.members):
        is_answer = name in ("ready", "data_valid", "response_valid", "error")
        is_answer |= name == "data" and "data_valid" in user.signature.members
        source, sink = (bus, user) if is_answer else (user, bus)
        m.d.comb += getattr(sink, name).eq(getattr(source, name))


def write_bus(
    data_bytes: int = WORD_BYTES,
    address_bits: int = HOST_ADDRESS_BITS,
    most_beats: int = BURST_BEATS,
) -> wiring.Signature:
    """Each beat repeats its burst's `address` and `beats`, and each burst gets one response."""
    return wiring.Signature(
        {
            "valid": Out(1),  # a beat is offered, and holds still until it is taken
            "ready": In(1),  # the memory takes it
            "address": Out(address_bits),  # of its burst's first beat
            "beats": Out(range(most_beats + 1)),  # in its burst
            "data": Out(8 * data_bytes),  # its bytes
            "strobe": Out(data_bytes),  # those of them that are written
            "last": Out(1),  # it ends its burst
            "response_valid": In(1),  # the oldest burst is answered
            "error": In(Error),  # with that answer: whether it failed, and why
        }
    )


def register_bus() -> wiring.Signature:
    """A register is read in every cycle, so reading has no side effect."""
    return wiring.Signature(
        {
            "address": In(registers.ADDRESS_BITS),  # of a register, in bytes
            "write": In(1),  # stores `write_data` there, in one cycle
            "write_data": In(32),  # the whole register's new value
            "read_data": Out(32),  # the register at the last cycle's `address`
        }
    )
