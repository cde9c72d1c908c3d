"""Describes the weight FIFO, which hides the latency of weight memory from the array."""

from amaranth import Cat, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.memory.ram import Ram
from tpugen_hdl.pipeline import delayed, flow, ring, split, tally

_SLICE_BITS = 288  # a whole number of block RAMs, in any of their widths


def pop_signature(cols: int) -> wiring.Signature:
    """The tile loader takes rows from the FIFO through this port."""
    return wiring.Signature(
        {
            "available": In(1),  # there is a row to pop
            "pop": Out(1),  # takes it; only while `available`
            "data": In(8 * cols),  # the row, the FIFO's latency after its pop
        }
    )


class WeightFifo(wiring.Component):
    """Keeps a ring of `depth` rows, each of `cols` bytes.

    A popped row comes `latency` cycles later (at least 2), when the vectors issued beside it reach
    the array. Until then it waits here, and not in a delay line.
    """

    def __init__(self, cols: int, depth: int, latency: int) -> None:
        self.depth, self.latency = depth, latency
        super().__init__(
            {
                "push": In(flow(8 * cols)),  # a new row, whose room was reserved
                "rows": In(pop_signature(cols)),  # to the tile loader
                "freed": Out(1),  # pulses when a popped row's room can be used again
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        reading = delayed(m, self.rows.pop, self.latency - 2, name="reading", reset=True)
        level = tally(m, self.depth, up=self.push.valid, down=self.rows.pop, name="level")
        tail = ring(m, self.depth, self.push.valid, "tail")
        head = ring(m, self.depth, reading, "head")
        row = []
        for number, part in enumerate(split(self.push.payload, _SLICE_BITS)):
            m.submodules[f"ring{number}"] = ram = Ram(len(part), self.depth)
            m.d.comb += [
                ram.write.eq(self.push.valid),
                ram.write_address.eq(tail),
                ram.write_data.eq(part),
                ram.read_address.eq(head),
            ]
            row.append(ram.read_data)
        m.d.comb += [self.rows.data.eq(delayed(m, Cat(row), name="row")), self.freed.eq(reading)]
        stays = level[1:].any() | (self.rows.available & ~self.rows.pop)
        m.d.sync += self.rows.available.eq(self.push.valid | stays)
        return m
