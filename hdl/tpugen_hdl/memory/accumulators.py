"""Two banks of 32-bit sums: the array fills one while the activation unit drains the other."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.memory.ram import Ram
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed, flow, named, select

SUM_BITS = 32


def update_layout(rows: int) -> data.StructLayout:
    """What to do with one vector of sums: add it to `row`, unless a flag says otherwise."""
    return data.StructLayout({"row": range(rows), "overwrite": 1, "maximum": 1, "closes_chunk": 1})


def fill_signature(rows: int, cols: int, sum_bits: int) -> wiring.Signature:
    """After closing two chunks, the sender must see `bank_freed` before its next update."""
    return wiring.Signature(
        {
            "update": Out(flow(update_layout(rows))),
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
    `READ_LATENCY` cycles after its number.
    """

    SUMS_DELAY = 3
    READ_LATENCY = 2

    def __init__(self, rows: int, cols: int, sum_bits: int) -> None:
        self.rows, self.cols = rows, cols
        super().__init__(
            {
                "fill": In(fill_signature(rows, cols, sum_bits)),
                "drain": In(drain_signature(rows, cols)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        filling, draining, full = Signal(), Signal(), Signal(2)
        with m.If(self.fill.update.valid & self.fill.update.payload.closes_chunk):
            m.d.sync += filling.eq(~filling)

        # Stage 0 addresses the bank, 2 has the row, 3 adds, and 4 writes it back.
        valid, update, bank = [self.fill.update.valid], [self.fill.update.payload], [filling]
        for stage in range(1, 5):
            valid.append(delayed(m, valid[-1], name=f"valid{stage}", reset=True))
            update.append(delayed(m, update[-1], name=f"update{stage}"))
            bank.append(delayed(m, bank[-1], name=f"bank{stage}"))

        control = Signal(_control_layout(self.rows))
        for number in range(2):
            writes = valid[4] & (bank[4] == number)
            m.d.comb += [
                control.read_rows[number].eq(Mux(full[number], self.drain.row, update[0].row)),
                control.writes[number].eq(writes),
            ]
            with m.If(writes & update[4].closes_chunk):
                m.d.sync += full[number].eq(1)
            with m.If(self.drain.release & (draining == number)):
                m.d.sync += [full[number].eq(0), draining.eq(~draining)]
        for distance in range(1, 5):
            same = (update[distance].row == update[0].row) & (bank[distance] == bank[0])
            follows = delayed(m, valid[distance] & same, 2, name=f"follows{distance}")
            m.d.comb += control.follows[distance - 1].eq(follows)

        columns = [_Column(self.rows, len(total)) for total in self.fill.sums]
        for number, (column, total) in enumerate(zip(columns, self.fill.sums, strict=True)):
            m.submodules[f"column{number}"] = column
            m.d.comb += [column.control.eq(control), column.sum.eq(total)]

        m.d.sync += self.fill.bank_freed.eq(self.drain.release)
        m.d.comb += [
            control.filling.eq(bank[2]),
            control.overwrite.eq(update[3].overwrite),
            control.maximum.eq(update[3].maximum),
            control.write_row.eq(update[4].row),
            control.draining.eq(delayed(m, draining, 2, name="drained")),
            self.drain.filled.eq(full.bit_select(draining, 1)),
            self.drain.sums.eq(Cat(column.drained for column in columns)),
        ]
        return m


def _control_layout(rows: int) -> data.StructLayout:
    """Bit n of `follows` says that the update n + 1 cycles earlier was to the same row."""
    return data.StructLayout(
        {"read_rows": data.ArrayLayout(range(rows), 2), "follows": 4}
        | dict.fromkeys(("filling", "draining", "overwrite", "maximum"), 1)
        | {"writes": 2, "write_row": range(rows)}
    )


class _Column(wiring.Component):
    """One column of both banks, with its adder."""

    def __init__(self, rows: int, sum_bits: int) -> None:
        self.rows, self.sum_bits = rows, sum_bits
        super().__init__(
            {
                "control": In(_control_layout(rows)),
                "sum": In(signed(sum_bits)),
                "drained": Out(SUM_BITS),
            }
        )

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        control, stored = self.control, []
        old, result = (Signal(signed(SUM_BITS), reset_less=True, name=n) for n in ("old", "result"))
        for number in range(2):
            m.submodules[f"bank{number}"] = bank = Ram(SUM_BITS, self.rows)
            m.d.comb += [
                bank.read_address.eq(control.read_rows[number]),
                bank.write.eq(control.writes[number]),
                bank.write_address.eq(control.write_row),
                bank.write_data.eq(result),
            ]
            stored.append(delayed(m, bank.read_data, name=f"stored{number}"))

        replace = control.overwrite | (control.maximum & (self.sum > old))
        combined = Mux(replace, self.sum, Mux(control.maximum, old, old + self.sum))[:SUM_BITS]

        # The last four results may not have reached the bank yet; the youngest wins.
        recent = [named(m, combined, "combined"), result, delayed(m, result, name="result_before")]
        recent.append(delayed(m, recent[-1], name="result_before_that"))
        row = select(control.filling, stored)
        for age in reversed(range(4)):
            row = Mux(control.follows[age], recent[age], row)[:SUM_BITS]
        m.d.sync += [old.eq(row), result.eq(recent[0])]
        m.d.comb += self.drained.eq(select(control.draining, stored))
        return m
