"""Defines a link, a frame and a packet. docs/pods.md describes them."""

from amaranth import Module, Value
from amaranth.lib import crc, data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import cmem, packets
from tpugen.spec.config import Config
from tpugen.spec.formats import Addition
from tpugen_hdl.cmem.ports import sibling_signature
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import flow

COUNT_BITS = packets.SLOTS.bit_length()  # counts of packets wrap, with one bit more than a slot has

# The first word of a packet, which says whether its lane is `odd`. Its second is a buffer address.
HEADER = data.StructLayout(
    {"to": packets.CHIP_BITS, "final_word": range(packets.SLOT_WORDS), "final_byte": 5}
    | {"add": range(len(Addition)), "notify": 1, "flag": range(packets.FLAGS), "odd": 1}
)
# What one end says of the traffic that it gets. Every frame repeats it, so none need arrive.
ANSWER = data.StructLayout(
    {"expected": COUNT_BITS, "epoch": 1, "freed": data.ArrayLayout(COUNT_BITS, packets.CHANNELS)}
)
PACKET = data.StructLayout(
    {"channel": range(packets.CHANNELS), "final_word": range(packets.SLOT_WORDS)}
)
# The first word of a frame. `number` is that of its packet, or else of the next to be sent.
FRAME = data.StructLayout(
    {"answer": ANSWER, "number": COUNT_BITS, "epoch": 1, "has_packet": 1, "packet": PACKET}
)
ROUTE = data.StructLayout({"port": packets.PORT_BITS, "channel": range(packets.CHANNELS)})
# With `either_way`, the packets of odd lanes take the opposite port and channel.
ROUTE_ENTRY = data.StructLayout({"route": ROUTE, "either_way": 1})


def header_of(word: Value) -> data.View:
    return HEADER(word[: HEADER.size])


def wire_signature(word_bytes: int, ports: int = 1) -> wiring.Signature:
    """Carries one direction of every port, side by side."""
    return wiring.Signature(
        {
            "data": Out(8 * word_bytes * ports),  # a word for each port, in every cycle
            "first": Out(ports),  # each port's word opens a frame
        }
    )


def links_signature(ports: int, word_bytes: int) -> wiring.Signature:
    wires = wire_signature(word_bytes, ports)
    return wiring.Signature(
        {
            "tx": Out(wires),  # to the other chips
            "rx": In(wires),  # from them
        }
    )


def link_members(config: Config) -> dict[str, wiring.Member]:
    """Returns the member for the signature of a core or a shell, if it has links."""
    if not config.links:
        return {}
    members = dict(links_signature(config.links, config.link_bytes).members)
    if config.cmem_bytes:
        members["sibling"] = Out(sibling_signature(cmem.word_bytes(config)))  # to its CMEM
    return {
        "links": Out(wiring.Signature(members)),  # to the other chips of a pod
    }


def beat_signature(word_bytes: int) -> wiring.Signature:
    """A packet crosses the router in consecutive cycles, bound for `channel` of its next link."""
    fields = {"data": 8 * word_bytes, "index": range(packets.SLOT_WORDS), "last": 1}
    return flow(data.StructLayout(fields | {"channel": range(packets.CHANNELS)}))


def entry_signature(value_bits: int) -> wiring.Signature:
    """The host writes one entry of a table at a time."""
    return flow(data.StructLayout({"index": range(packets.PEERS), "value": value_bits}))


class Checksum(wiring.Component):
    """Computes the CRC-32 of a frame as it passes."""

    def __init__(self, word_bytes: int) -> None:
        self.word_bytes = word_bytes
        super().__init__(
            {
                "start": In(1),  # `word` is the first of a frame
                "word": In(8 * word_bytes),  # taken in every cycle
                "value": Out(32),  # of the words from the last `start` to the cycle before
            }
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.crc = processor = crc.catalog.CRC32_ETHERNET(len(self.word)).create()
        m.d.comb += [
            processor.start.eq(self.start),
            processor.valid.eq(1),
            processor.data.eq(self.word),
            self.value.eq(processor.crc),
        ]
        return m
