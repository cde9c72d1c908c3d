"""The unified buffer: byte-wide banks behind a rotator, so any address is as good as any other."""

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.memory.ram import block_ram
from tpugen_hdl.pipeline import delayed, named, split


def address_bits(size: int) -> int:
    return (size - 1).bit_length()


def read_signature(address_bits: int, width: int) -> wiring.Signature:
    """`width` bytes from any address, every cycle, after a fixed latency."""
    return wiring.Signature({"address": Out(address_bits), "data": In(8 * width)})


def write_layout(address_bits: int, width: int) -> data.StructLayout:
    """Byte i of `data` goes to `address + i` if bit i of `mask` is set."""
    return data.StructLayout({"address": address_bits, "mask": width, "data": 8 * width})


def _rotated_right(m: Module, value: Value, steps: Value, step_bits: int, name: str) -> Value:
    for power, bit in enumerate(steps):
        value = named(m, Mux(bit, value.rotate_right(step_bits << power), value), f"{name}{power}")
    return value


class UnifiedBuffer(wiring.Component):
    """`size` bytes in `banks` dual-port banks. Each port moves up to `banks` bytes a cycle.

    `matrix` only reads. `access` reads too, into `data`, or writes if its mask is not zero.
    Data comes `latency` cycles after its address, and a read sees any earlier cycle's write.
    """

    def __init__(self, size: int, banks: int, *, matrix_width: int, latency: int) -> None:
        self.size, self.banks, self.latency = size, banks, latency
        super().__init__(
            {
                "matrix": In(read_signature(address_bits(size), matrix_width)),
                "access": In(write_layout(address_bits(size), banks)),
                "data": Out(8 * banks),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        matrix_first, matrix_rows = self._locate(m, self.matrix.address, "matrix")
        shared_first, shared_rows = self._locate(m, self.access.address, "shared")
        back = (-shared_first)[: len(shared_first)]
        mask = delayed(m, _rotated_right(m, self.access.mask, back, 1, "mask"), name="enables")
        written = delayed(m, _rotated_right(m, self.access.data, back, 8, "write"), name="written")

        matrix_bytes, shared_bytes = [], []
        for number, byte in enumerate(split(written, 8)):
            m.submodules[f"bank{number}"] = bank = block_ram(8, self.size // self.banks)
            write, matrix, shared = bank.write_port(), bank.read_port(), bank.read_port()
            m.d.comb += [
                matrix.addr.eq(matrix_rows[number]),
                shared.addr.eq(shared_rows[number]),
                write.addr.eq(shared_rows[number]),
                write.data.eq(byte),
                write.en.eq(mask[number]),
            ]
            matrix_bytes.append(matrix.data)
            shared_bytes.append(shared.data)

        m.d.comb += [
            self.matrix.data.eq(self._align(m, Cat(matrix_bytes), matrix_first, "matrix")),
            self.data.eq(self._align(m, Cat(shared_bytes), shared_first, "shared")),
        ]
        return m

    def _locate(self, m: Module, address: Value, port: str) -> tuple[Value, list[Value]]:
        """The bank of the first byte, and each bank's row a cycle later."""
        first, row = address[: address_bits(self.banks)], address[address_bits(self.banks) :]
        next_row = named(m, (row + 1)[: len(row)], f"{port}_next_row")
        return first, [
            delayed(m, Mux(first > bank, next_row, row), name=f"{port}_row{bank}")
            for bank in range(self.banks)
        ]

    def _align(self, m: Module, banks: Value, first: Value, port: str) -> Value:
        # Block RAM is slow to its outputs, so they meet a register before any multiplexer.
        held = delayed(m, banks, name=f"{port}_banks")
        steps = delayed(m, first, 3, name=f"{port}_first")
        aligned = _rotated_right(m, held, steps, 8, f"{port}_rotated")
        return delayed(m, aligned, self.latency - 3, name=f"{port}_aligned")
