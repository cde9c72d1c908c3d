"""Works out where a SEND's bytes come from, and where they go."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen.spec.packets import CHIP_BITS, PEERS
from tpugen_hdl.links.packets import entry_signature
from tpugen_hdl.links.sender import parcel_layout
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.memory.ram import Ram
from tpugen_hdl.pipeline import delayed, require_depth


class Addresser(wiring.Component):
    """Looks up its three peers, and checks both ranges."""

    def __init__(self, send: data.StructLayout, buffer: BufferShape) -> None:
        self._buffer_bytes = buffer.size
        super().__init__(
            {
                "instruction": In(stream.Signature(send)),  # taken with its parcel
                "peer": In(entry_signature(CHIP_BITS)),  # the host's writes to the table of peers
                "parcels": Out(stream.Signature(parcel_layout(buffer))),  # for its lane
                "outside": Out(1),  # holds while either range lies outside the buffer
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op, parcel = self.instruction.payload, self.parcels.payload
        m.submodules.peers = peers = Ram(CHIP_BITS, PEERS)
        # Three look-ups go through one pipeline: the source's block, the target's, and the chip.
        found, stride = delayed(m, peers.read_data, name="found"), Signal.like(op.stride)
        block_offset = delayed(m, found * stride, name="block_offset")
        source, target = (Signal(len(block_offset) + 1, name=n) for n in ("source", "target"))
        m.d.comb += [
            peers.write.eq(self.peer.valid),
            peers.write_address.eq(self.peer.payload.index),
            peers.write_data.eq(self.peer.payload.value),
            peers.read_address.eq(op.to),
            *(parcel.header[name].eq(op[name]) for name in ("add", "notify", "flag")),
            parcel.header.to.eq(found),
            parcel.header.odd.eq(op.lane),
            parcel.length.eq(op.length),
            parcel.source.eq(source),
            parcel.target.eq(target),
        ]
        require_depth("FIND_SOURCE to CHECK", built=6, stated=latencies.SEND_SETUP)
        with m.FSM():
            with m.State("FIND_SOURCE"):
                m.d.comb += peers.read_address.eq(op.block)
                with m.If(self.instruction.valid):
                    m.next = "FIND_TARGET"
            with m.State("FIND_TARGET"):
                m.d.comb += peers.read_address.eq(op.remote_block)
                m.d.sync += stride.eq(op.stride)
                m.next = "MULTIPLY"
            with m.State("MULTIPLY"):
                m.d.sync += stride.eq(op.remote_stride)
                m.next = "ADD_SOURCE"
            with m.State("ADD_SOURCE"):
                m.d.sync += source.eq(op.address + block_offset)
                m.next = "ADD_TARGET"
            with m.State("ADD_TARGET"):
                m.d.sync += target.eq(op.remote_address + block_offset)
                m.next = "CHECK"
            with m.State("CHECK"):
                with m.If(Mux(source > target, source, target) + op.length > self._buffer_bytes):
                    m.d.comb += self.outside.eq(1)
                with m.Else():
                    m.next = "OFFER"
            with m.State("OFFER"):
                m.d.comb += [
                    self.parcels.valid.eq(1),
                    self.instruction.ready.eq(self.parcels.ready),
                ]
                with m.If(self.parcels.ready):
                    m.next = "FIND_SOURCE"
        return m
