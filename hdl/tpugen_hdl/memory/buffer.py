"""Describes the unified buffer, whose byte-wide banks and rotator make all addresses equal."""

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.memory.ram import block_ram
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed, named, split


def address_bits(size: int) -> int:
    return (size - 1).bit_length()


def read_signature(address_bits: int, width: int) -> wiring.Signature:
    """Reads `width` bytes from any address in every cycle, with a fixed latency."""
    return wiring.Signature(
        {
            "address": Out(address_bits),  # of the first byte
            "data": In(8 * width),  # that byte and those after it
        }
    )


def write_layout(address_bits: int, width: int) -> data.StructLayout:
    """Byte i of `data` goes to `address + i` if bit i of `mask` is set."""
    return data.StructLayout({"address": address_bits, "mask": width, "data": 8 * width})


def _rotated(m: Module, value: Value, steps: Value, step_bits: int, name: str) -> Value:
    """Rotates `value` by `steps` steps of `step_bits`: right, or left if that is negative."""
    for power, bit in enumerate(steps):
        value = named(m, Mux(bit, value.rotate_right(step_bits << power), value), f"{name}{power}")
    return value


class _Bank(wiring.Component):
    """Holds one byte of each row of the buffer."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        super().__init__(
            {
                "matrix_row": In(range(rows)),  # that the MXU's port reads
                "shared_row": In(range(rows)),  # that the second port reads, or writes
                "matrix_byte": Out(8),  # a cycle after `matrix_row`
                "shared_byte": Out(8),  # a cycle after `shared_row`
                "write": In(1),  # the second port writes
                "written": In(8),  # the byte that it writes
            }
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.bytes = ram = block_ram(8, self.rows, one_address=True)
        write, matrix, shared = ram.write_port(), ram.read_port(), ram.read_port()
        m.d.comb += [
            matrix.addr.eq(self.matrix_row),
            shared.addr.eq(self.shared_row),
            write.addr.eq(self.shared_row),
            write.data.eq(self.written),
            write.en.eq(self.write),
            self.matrix_byte.eq(matrix.data),
            self.shared_byte.eq(shared.data),
        ]
        return m


class UnifiedBuffer(wiring.Component):
    """Holds `size` bytes in `banks` dual-port banks. Each port moves up to `banks` bytes a cycle.

    Data comes `latency` cycles after its address, and a read sees any earlier cycle's write.
    """

    def __init__(self, size: int, banks: int, *, matrix_width: int, latency: int) -> None:
        self.size, self.banks, self.latency = size, banks, latency
        super().__init__(
            {
                # The first port, which only reads.
                "matrix": In(read_signature(address_bits(size), matrix_width)),
                # The second port; it reads, or writes if its mask is not zero.
                "access": In(write_layout(address_bits(size), banks)),
                "data": Out(8 * banks),  # what `access` has read
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        matrix_first, matrix_rows = self._locate(m, self.matrix.address, "matrix")
        shared_first, shared_rows = self._locate(m, self.access.address, "shared")
        mask = delayed(m, _rotated(m, self.access.mask, shared_first, -1, "mask"), name="enables")
        written = delayed(
            m, _rotated(m, self.access.data, shared_first, -8, "write"), name="written"
        )

        matrix_bytes, shared_bytes = [], []
        for number, byte in enumerate(split(written, 8)):
            m.submodules[f"bank{number}"] = bank = _Bank(-(-self.size // self.banks))
            m.d.comb += [
                bank.matrix_row.eq(matrix_rows[number]),
                bank.shared_row.eq(shared_rows[number]),
                bank.written.eq(byte),
                bank.write.eq(mask[number]),
            ]
            matrix_bytes.append(bank.matrix_byte)
            shared_bytes.append(bank.shared_byte)

        m.d.comb += [
            self.matrix.data.eq(self._align(m, Cat(matrix_bytes), matrix_first, "matrix")),
            self.data.eq(self._align(m, Cat(shared_bytes), shared_first, "shared")),
        ]
        return m

    def _locate(self, m: Module, address: Value, port: str) -> tuple[Value, list[Value]]:
        """Returns the bank of the first byte, and each bank's row a cycle later."""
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
        aligned = _rotated(m, held, steps, 8, f"{port}_rotated")
        return delayed(m, aligned, self.latency - 3, name=f"{port}_aligned")
