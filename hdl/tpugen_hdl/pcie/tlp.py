"""Defines transaction layer packets (TLPs): their headers, and the streams that carry them.

A header is held as the specification draws it, in big-endian doublewords (DWs), DW 0 lowest.
"""

import enum

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.pipeline import split


class Kind(enum.IntEnum):
    """Values of the Type field. Messages have a range of them."""

    MEMORY = 0
    LOCKED_READ = 1
    COMPLETION = 10
    LOCKED_COMPLETION = 11
    FETCH_ADD = 12
    SWAP = 13
    COMPARE_AND_SWAP = 14
    FIRST_MESSAGE = 16


class Status(enum.IntEnum):
    SUCCESS = 0
    UNSUPPORTED_REQUEST = 1
    COMPLETER_ABORT = 4


# DW 0. `length` counts DWs of data, and a `long` header has four DWs for a 64-bit address.
_COMMON = (
    {"length": 10, "translation": 2, "attributes": 2, "poisoned": 1, "digest": 1, "hints": 3}
    | {"tag_bit8": 1, "traffic_class": 3, "tag_bit9": 1}
    | {"kind": 5, "long": 1, "has_data": 1, "prefix": 1}
)
REQUEST = data.StructLayout(
    _COMMON
    | {"first_enables": 4, "last_enables": 4, "tag": 8, "requester": 16}
    | {"address": data.ArrayLayout(32, 2)}  # the upper half first, or the lower alone
)
COMPLETION = data.StructLayout(
    _COMMON
    | {"byte_count": 12, "modified": 1, "status": 3, "completer": 16}
    | {"lower_address": 8, "tag": 8, "requester": 16}
)


def tlp_stream() -> wiring.Signature:
    """TLPs travel on AXI4-Stream. Byte n of a beat is in bits 8n + 7 to 8n, in the link's order."""
    return wiring.Signature(
        {
            "tdata": Out(64),  # two DWs of a TLP
            "tkeep": Out(8),  # the bytes in use; only a last beat can lack its upper DW
            "tlast": Out(1),  # the beat ends its TLP
            "tvalid": Out(1),  # a beat is offered
            "tready": In(1),  # and taken
        }
    )


def sender_signature() -> wiring.Signature:
    """A block offers the transmitter one TLP at a time."""
    return wiring.Signature(
        {
            "valid": Out(1),  # a TLP waits
            "header": Out(REQUEST.size),  # its header, which may also be a completion's
            "data": Out(64),  # its next word, aligned as in memory
            "takes_data": In(1),  # that word is used, and the next is due
            "sent": In(1),  # comes with the TLP's last beat
            "dropped": In(1),  # with `sent`: bus mastering was off, so nothing went out
        }
    )


def swapped(value: Value) -> Value:
    """Turns header DWs into bytes on a stream, or back."""
    return Cat(Cat(reversed(split(dword, 8))) for dword in split(value, 32))


def low_address(request: data.View) -> Value:
    return Mux(request.long, request.address[1], request.address[0])


def memory_request(m: Module, address: Value, **fields: Value | int) -> data.View:
    """An address below 4 GiB must have the short header."""
    header = Signal(REQUEST)
    long = address[32:].any()
    m.d.comb += [header[name].eq(value) for name, value in fields.items()]
    m.d.comb += [
        header.long.eq(long),
        header.address.eq(Mux(long, Cat(address[32:], address[:32]), address[:32])),
    ]
    return header
