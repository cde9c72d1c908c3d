"""Defines what the cycle model adds up."""

from dataclasses import dataclass, fields
from fractions import Fraction

from tpugen.spec.activity import Activity
from tpugen.spec.registers import Counters


@dataclass(slots=True)
class Cost:
    """Holds the costs of one stretch of a program. Most are the RTL's counters of the same name."""

    array_done: int = 0  # the cycle after its last vector
    vector_done: int = 0  # and after its last bundle, look-up or exchange
    jumped: int = 0  # and after the jump that ends it
    array_active: int = 0
    weight_stall: int = 0
    weight_shift: int = 0
    macs: int = 0
    host_read_bytes: int = 0
    host_write_bytes: int = 0
    weight_bytes: int = 0
    vector_active: int = 0
    rows_fetched: int = 0
    weight_write_bytes: int = 0
    sent_bytes: int = 0
    link_retries: int = 0
    cmem_read_bytes: int = 0
    cmem_write_bytes: int = 0
    # Cycles that it would take of each other unit, if that never had to wait.
    draining: int = 0
    loading: float = 0
    storing: float = 0
    decoding: int = 0
    indexing: int = 0
    linking: int = 0
    # And for which each DMA was in fact taken up, with its waits for the ports.
    load_held: int = 0
    store_held: int = 0
    skipped: int = 0  # cycles of steady laps, during which the model's own time stood still
    # What else takes energy, or tells one plan from another.
    bf16_macs: int = 0  # with an operand of that format
    fp8_macs: int = 0
    depthwise_reads: int = 0
    tile_rows: int = 0  # of weights, that went down the array
    sums: int = 0  # drained from the accumulators
    rescales: int = 0
    table_reads: int = 0
    buffer_bytes: int = 0  # but for those of the DMAs, the SparseCore and the links
    words: int = 0  # of instructions
    tiles: int = 0  # of outputs, each an ACTIVATE

    def add(self, other: "Cost", times: int | Fraction = 1) -> None:
        """Adds the counts of `other`, `times` over.

        The cycles at which it was done mean nothing in a sum, and are left out.
        """
        for name in _COUNTS:
            if count := getattr(other, name):
                setattr(self, name, getattr(self, name) + count * times)

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(**{name: getattr(self, name) + getattr(other, name) for name in _COUNTS})

    def rounded(self) -> "Cost":
        return Cost(**{name: round(getattr(self, name)) for name in _COUNTS})

    def counters(self, cycles: int) -> Counters:
        other = cycles - self.array_active - self.weight_stall - self.weight_shift
        shared = (name for name in vars(Counters()) if name not in ("cycles", "other"))
        return Counters(cycles=cycles, other=other, **{n: getattr(self, n) for n in shared})


_COUNTS = [f.name for f in fields(Cost) if f.name not in ("array_done", "vector_done", "jumped")]


@dataclass(frozen=True)
class Timing:
    """Holds the cycle model's results, for the whole run and for each stretch.

    A stretch lasts from the last vector or bundle of the stretch before to its own last, or to the
    end of the run.
    """

    counters: Counters
    stretches: list[tuple[Counters, Cost]]
    activity: Activity

    @property
    def cost(self) -> Cost:
        return sum((cost for _, cost in self.stretches), Cost())
