"""Turns a position in an image into a vector, and puts in any padding byte by byte."""

from amaranth import Cat, Module, Mux, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen_hdl.memory.buffer import read_signature
from tpugen_hdl.pipeline import delayed, first_n, split


def image_layout(address_bits: int) -> data.StructLayout:
    """These fields of MATMUL say where an image lies in the buffer."""
    return data.StructLayout(
        {
            "address": address_bits,
            "row_bytes": address_bits + 1,
            "last_row": address_bits,
            "pad": 8,
        }
    )


class DataSetup(wiring.Component):
    """Makes a vector in every cycle. Its byte i is at `(x + i, y)` of the image, or padding."""

    def __init__(self, width: int, address_bits: int, buffer_latency: int) -> None:
        self.width, self.buffer_latency = width, buffer_latency
        super().__init__(
            {
                # Where the image lies, and the byte that pads it.
                "image": In(image_layout(address_bits)),
                # The vector's first byte within a row; it may lie outside.
                "x": In(signed(address_bits + 2)),
                "y": In(signed(address_bits + 2)),  # that row's offset from the first, in bytes
                "buffer": Out(read_signature(address_bits, width)),  # reads the bytes
                "vector": Out(8 * width),  # `latency` cycles after its position
            }
        )

    @property
    def latency(self) -> int:
        return latencies.data_setup(self.buffer_latency)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        image, x, y = self.image, self.x, self.y
        address = (image.address + x + y)[: len(self.buffer.address)]
        m.d.comb += self.buffer.address.eq(delayed(m, address, name="address"))

        # The bytes inside the image are those from lane `start` up to lane `stop`.
        in_rows = delayed(m, (y >= 0) & (y <= image.last_row), name="in_rows")
        before = delayed(m, -x, name="before")
        remaining = delayed(m, image.row_bytes - x, name="remaining")
        start = delayed(m, self._saturated(before), name="start")
        stop = delayed(m, Mux(in_rows, self._saturated(remaining), 0), name="stop")
        mask = first_n(stop, self.width) & ~first_n(start, self.width)
        inside = delayed(m, mask, self.buffer_latency - 1, name="inside")
        pad = delayed(m, image.pad, self.buffer_latency + 1, name="pad")

        lanes = zip(inside, split(self.buffer.data, 8), strict=True)
        vector = Cat(Mux(keep, byte, pad) for keep, byte in lanes)
        wait = self.latency - 1 - self.buffer_latency
        m.d.comb += self.vector.eq(delayed(m, vector, wait, name="padded"))
        return m

    def _saturated(self, count: Value) -> Value:
        """Holds `count` between zero and a number no smaller than the vector's width."""
        bits = self.width.bit_length()
        return Mux(count[-1], 0, Mux(count[bits:].any(), self.width, count[:bits]))
