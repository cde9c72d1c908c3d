"""Describes one column of the accumulators: its share of both banks, and its adder."""

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.formats import SIGN
from tpugen_hdl.floats import conversions
from tpugen_hdl.floats.arithmetic import Adder
from tpugen_hdl.memory.ram import Ram
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed, named, one_of, select

SUM_BITS = 32
# An update addresses its bank in stage 0.
FETCH_STAGE = 1  # has the row, out of the RAM
ROW_STAGE = FETCH_STAGE + 1  # has it in a register
ADD_STAGE = ROW_STAGE + 1  # has the row's latest value, and the sum to add to it
FORWARDED = 4  # updates that can be between a row's read and its write


def control_layout(rows: int, floats: bool) -> data.StructLayout:
    """All columns share this control. Each field is timed for the stage that uses it."""
    return data.StructLayout(
        {
            "read_rows": data.ArrayLayout(range(rows), 2),  # of each bank
            # Where the row's latest value is. For an update that overwrites it, it is nowhere.
            "follows": FORWARDED,  # bit n: in the update n + 1 cycles earlier
            "fetches": 2,  # bit n: in bank n
            "draining": 1,  # the bank whose row is drained
            "maximum": 1,  # a cycle before the sum comes
            "writes": 2,  # a bit for each bank
            "write_row": range(rows),
        }
        | ({"is_float": 1, "overwrite": 1} if floats else {})
    )


class Column(wiring.Component):
    """Reads a row, adds a sum to it, and writes it back in `WRITE_STAGE`."""

    WRITE_STAGE = ADD_STAGE + 1

    def __init__(self, rows: int, sum_bits: int) -> None:
        self.rows, self.sum_bits = rows, sum_bits
        super().__init__(
            {
                # The same for every column.
                "control": In(control_layout(rows, isinstance(self, FloatColumn))),
                "sum": In(signed(sum_bits)),  # this column's, in `ADD_STAGE`
                "drained": Out(SUM_BITS),  # this column's part of the drained row, in `ROW_STAGE`
            }
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        control, stored = self.control, []
        result = Signal(SUM_BITS, reset_less=True)
        for number in range(2):
            m.submodules[f"bank{number}"] = bank = Ram(SUM_BITS, self.rows)
            m.d.comb += [
                bank.read_address.eq(control.read_rows[number]),
                bank.write.eq(control.writes[number]),
                bank.write_address.eq(control.write_row),
                bank.write_data.eq(result),
            ]
            stored.append(delayed(m, bank.read_data, name=f"stored{number}"))
        fetched = one_of(list(zip(control.fetches, stored, strict=True)))
        self._update(m, fetched, result)
        m.d.comb += self.drained.eq(select(control.draining, stored))
        return m

    def _update(self, m: Module, fetched: Value, result: Signal) -> None:
        """The last four results may not have reached the bank yet.

        Registers hold zero unless they have the latest value, so an OR does for a multiplexer.
        """
        follows = self.control.follows
        combined = Signal.like(result, name="combined")
        before = delayed(m, result, name="result_before")
        third = _or_zero(m, follows[2], result, "third_last")
        fourth = _or_zero(m, follows[3], before, "fourth_last")
        earlier = fetched | fourth | third | Mux(follows[1], result, 0)
        latest = named(m, Mux(follows[0], combined, earlier), "latest")
        m.d.comb += combined.eq(_combined(m, self.control.maximum, latest, self.sum))
        m.d.sync += result.eq(combined)


class FloatColumn(Column):
    """Takes fp32 sums, and keeps them as fp32 or int32. It is too deep to forward any."""

    WRITE_STAGE = ADD_STAGE + Adder.LATENCY

    def _update(self, m: Module, fetched: Value, result: Signal) -> None:
        control, wait = self.control, conversions.LATENCY
        old = delayed(m, fetched, name="old_float")
        # −0 is the float that adds nothing, even to a zero of either sign.
        as_float = Adder().of(m, Mux(control.overwrite, SIGN, old), self.sum, "adder")
        as_int = _combined(
            m,
            delayed(m, control.maximum, wait, name="maximum_later"),
            delayed(m, old, wait - 1, name="old_later"),
            conversions.to_int(m, self.sum).as_signed(),
        )
        as_int = delayed(m, as_int, Adder.LATENCY - wait, name="as_int")
        is_float = delayed(m, control.is_float, Adder.LATENCY, name="is_float")
        m.d.comb += result.eq(Mux(is_float, as_float, as_int))


def _combined(m: Module, maximum: Value, latest: Value, new: Value) -> Value:
    """Returns the sum or the larger of `latest` and `new`, which comes a cycle after the others."""
    old = delayed(m, latest, name="old")
    addend = _or_zero(m, ~maximum, latest, "addend")
    low, high = old[: len(new)].as_signed(), old[len(new) - 1 :]
    is_less = Mux(high.all() | ~high.any(), (low - new)[-1], old[-1])
    return Mux(delayed(m, maximum, name="compares") & ~is_less, old, addend + new)[:SUM_BITS]


def _or_zero(m: Module, wanted: Value, value: Value, name: str) -> Value:
    return delayed(m, Mux(wanted, value, 0), name=name)
