"""Defines the binary that the compiler hands to a device."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from tpugen.spec.parties import Peer

MAX_WINDOW_BYTES = 1 << 30


@dataclass(frozen=True, eq=False, kw_only=True)
class Binary:
    """A binary holds the code and the data for one run of the device.

    The DMA window holds `constants`, then tensors, then `code`. Weight memory holds `weights`.
    """

    code: bytes = field(repr=False)
    code_offset: int
    instructions: int
    constants: bytes = field(default=b"", repr=False)
    weights: bytes = field(default=b"", repr=False)
    entry: int | None = None  # the far address of `code`, if that is among the weights instead
    offsets: Mapping[str, int] = field(default_factory=dict)  # of the tensors that the host uses
    tables: Mapping[str, int] = field(default_factory=dict)  # of those in weight memory instead
    labels: tuple[tuple[int, str], ...] = ()  # where each layer's instructions start
    peers: tuple[Peer, ...] = ()  # the table through which its SENDs name chips and blocks
    # Only a sketch has any: from each of these instructions on, every one stands for so many.
    times: tuple[tuple[int, int | Fraction], ...] = ()

    @property
    def is_resident(self) -> bool:
        """Returns whether the binary keeps state at far addresses, which are in weight memory.

        Its code then runs from weight memory too.
        """
        return self.entry is not None

    @property
    def window_bytes(self) -> int:
        return self.code_offset + len(self.code) * (not self.is_resident)
