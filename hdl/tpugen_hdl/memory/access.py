"""Defines the four ways in which a unit can use the unified buffer's second port."""

from dataclasses import dataclass

from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.config import Config
from tpugen_hdl.memory.buffer import address_bits, write_layout
from tpugen_hdl.pipeline import flow


@dataclass(frozen=True)
class BufferShape:
    """The buffer holds `size` bytes in `banks` banks, and answers an address after `latency`."""

    size: int
    banks: int
    latency: int

    @classmethod
    def of(cls, config: Config) -> "BufferShape":
        return cls(config.buffer_bytes, config.banks, config.buffer_latency)

    @property
    def address_bits(self) -> int:
        return address_bits(self.size)

    def write_port(self, width: int) -> stream.Signature:
        """Each write has up to `width` bytes, and waits for its turn."""
        return stream.Signature(write_layout(self.address_bits, width))

    def read_port(self, width: int) -> wiring.Signature:
        """Each read has `width` bytes, and waits for its turn."""
        return wiring.Signature(
            {
                "address": Out(stream.Signature(self.address_bits)),  # of the first byte
                "data": In(flow(8 * width)),  # `latencies.granted_read` after the address is taken
            }
        )

    def lookup_port(self, *, writes: bool = False) -> wiring.Signature:
        """These accesses are never refused, so their latency is fixed."""
        members = {
            "address": Out(flow(self.address_bits)),  # of the first byte
            "data": In(8 * self.banks),  # `latencies.lookup` after the address
        }
        if writes:
            members |= {
                "mask": Out(self.banks),  # the bytes to write; zero in every other cycle
                "written": Out(8 * self.banks),  # their values
            }
        return wiring.Signature(members)

    def spare_port(self, width: int = 0) -> wiring.Signature:
        """Reads and writes come one at a time, and take the cycles that busier units leave."""
        width = width or self.banks
        return wiring.Signature(
            {
                "access": Out(self.write_port(width)),  # one with no mask is a read
                "data": In(flow(8 * width)),  # `latencies.lookup` after a read is taken
            }
        )
