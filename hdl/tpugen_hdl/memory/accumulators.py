"""Two banks of 32-bit sums: the array fills one while the activation unit drains the other."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.memory.columns import SUM_BITS, Column, FloatColumn, control_layout
from tpugen_hdl.pipeline import delayed, flow


def update_layout(rows: int, floats: bool) -> data.StructLayout:
    """What to do with one vector of sums: add it to `row`, unless a flag says otherwise."""
    flags = ("overwrite", "maximum", "closes_chunk", *["is_float"] * floats)
    return data.StructLayout({"row": range(rows)} | dict.fromkeys(flags, 1))


def fill_signature(rows: int, cols: int, sum_bits: int, floats: bool) -> wiring.Signature:
    """After closing two chunks, the sender must see `bank_freed` before its next update."""
    return wiring.Signature(
        {
            "update": Out(flow(update_layout(rows, floats))),
            "sums": Out(data.ArrayLayout(signed(sum_bits), cols)),
            "bank_freed": In(1),
        }
    )


def drain_signature(rows: int, cols: int) -> wiring.Signature:
    """While `filled`, rows of the oldest chunk can be read; `release` may come with the last."""
    return wiring.Signature(
        {"filled": In(1), "row": Out(range(rows)), "sums": In(SUM_BITS * cols), "release": Out(1)}
    )


class Accumulators(wiring.Component):
    """One read-modify-write a cycle, to any rows in any order, beside one drain read a cycle.

    An update leads its sums by `SUMS_DELAY` cycles, the time to fetch the row. A drained row comes
    `READ_LATENCY` cycles after its number. With `floats` the sums come as fp32, and two updates to
    one row must be `PASS_CYCLES` apart.
    """

    SUMS_DELAY = 3
    READ_LATENCY = 2

    def __init__(self, rows: int, cols: int, sum_bits: int, *, floats: bool = False) -> None:
        self.rows, self.cols, self.floats = rows, cols, floats
        super().__init__(
            {
                "fill": In(fill_signature(rows, cols, sum_bits, floats)),
                "drain": In(drain_signature(rows, cols)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        filling, draining, full = Signal(), Signal(), Signal(2)
        with m.If(self.fill.update.valid & self.fill.update.payload.closes_chunk):
            m.d.sync += filling.eq(~filling)

        kind = FloatColumn if self.floats else Column
        valid, update, bank = [self.fill.update.valid], [self.fill.update.payload], [filling]
        for stage in range(1, kind.WRITE_STAGE + 1):
            valid.append(delayed(m, valid[-1], name=f"valid{stage}", reset=True))
            update.append(delayed(m, update[-1], name=f"update{stage}"))
            bank.append(delayed(m, bank[-1], name=f"bank{stage}"))

        control = Signal(control_layout(self.rows, self.floats))
        if self.floats:
            m.d.comb += control.is_float.eq(update[3].is_float)
        for number in range(2):
            writes = valid[-1] & (bank[-1] == number)
            m.d.comb += [
                control.read_rows[number].eq(Mux(full[number], self.drain.row, update[0].row)),
                control.writes[number].eq(writes),
            ]
            with m.If(writes & update[-1].closes_chunk):
                m.d.sync += full[number].eq(1)
            with m.If(self.drain.release & (draining == number)):
                m.d.sync += [full[number].eq(0), draining.eq(~draining)]
        for distance in range(1, 5):
            same = (update[distance].row == update[0].row) & (bank[distance] == bank[0])
            follows = delayed(m, valid[distance] & same, 2, name=f"follows{distance}")
            m.d.comb += control.follows[distance - 1].eq(follows)

        columns = [kind(self.rows, len(total)) for total in self.fill.sums]
        for number, (column, total) in enumerate(zip(columns, self.fill.sums, strict=True)):
            m.submodules[f"column{number}"] = column
            m.d.comb += [column.control.eq(control), column.sum.eq(total)]

        m.d.sync += self.fill.bank_freed.eq(self.drain.release)
        m.d.comb += [
            control.filling.eq(bank[2]),
            control.overwrite.eq(update[3].overwrite),
            control.maximum.eq(update[3].maximum),
            control.write_row.eq(update[-1].row),
            control.draining.eq(delayed(m, draining, 2, name="drained")),
            self.drain.filled.eq(full.bit_select(draining, 1)),
            self.drain.sums.eq(Cat(column.drained for column in columns)),
        ]
        return m
