"""Defines the ports by which the units, and a chip's other core, reach CMEM."""

from amaranth import Mux, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import cmem

WORD_BITS = cmem.CMEM_BIT  # of a word's number. None is narrower than a row, so that always fits


def unless_in_cmem(outside: Value, first: Value, final: Value) -> Value:
    """Lets a range pass that is `outside` the grant but in CMEM, which checks its own size."""
    return Mux(cmem.in_cmem(first), ~cmem.in_cmem(final), outside | cmem.in_cmem(final))


def access_layout(word_bytes: int) -> data.StructLayout:
    """Returns the layout of an access. One with no `mask` is a read."""
    return data.StructLayout({"word": WORD_BITS, "mask": word_bytes, "data": 8 * word_bytes})


def user_signature(word_bytes: int) -> wiring.Signature:
    """Each access is answered `cmem.latency` cycles after it is taken."""
    return wiring.Signature(
        {
            "access": Out(stream.Signature(access_layout(word_bytes))),  # waits for its bank
            "data": In(8 * word_bytes),  # what it has read
            "failed": In(1),  # there is no such word
        }
    )


def sibling_layout(word_bytes: int) -> data.StructLayout:
    """Returns the layout of a core's access to the other's banks, with its answer to the other."""
    access = access_layout(word_bytes)
    return data.StructLayout({"asks": 1, "access": access, "answers": 1, "data": 8 * word_bytes})


def sibling_signature(word_bytes: int) -> wiring.Signature:
    """Joins the CMEMs of a chip's two cores. Nothing on it ever waits."""
    bits = sibling_layout(word_bytes).size
    return wiring.Signature(
        {
            "tx": Out(bits),  # straight to the other core's `rx`
            "rx": In(bits),  # zero if there is none
            "second": In(1),  # tied high on one of the two cores, and low on the other
        }
    )
