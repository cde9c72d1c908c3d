"""Two banks of 32-bit sums: the array fills one while the activation unit drains the other."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.memory.ram import block_ram
from tpugen_hdl.pipeline import delayed, flow, select, split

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

        result = Signal(SUM_BITS * self.cols, reset_less=True)
        stored = []
        for number in range(2):
            m.submodules[f"bank{number}"] = ram = block_ram(len(result), self.rows)
            write, read = ram.write_port(), ram.read_port()
            m.d.comb += [
                read.addr.eq(Mux(full[number], self.drain.row, update[0].row)),
                write.addr.eq(update[4].row),
                write.data.eq(result),
                write.en.eq(valid[4] & (bank[4] == number)),
            ]
            stored.append(delayed(m, read.data, name=f"stored{number}"))
            with m.If(write.en & update[4].closes_chunk):
                m.d.sync += full[number].eq(1)
            with m.If(self.drain.release & (draining == number)):
                m.d.sync += [full[number].eq(0), draining.eq(~draining)]

        def follows(distance: int) -> Value:
            """Whether the update that entered `distance` cycles earlier was to the same row."""
            same = (update[distance].row == update[0].row) & (bank[distance] == bank[0])
            return delayed(m, valid[distance] & same, 2, name=f"follows{distance}")

        # The last four results may not have reached the bank yet; the youngest wins.
        old, combined = (Signal.like(result, name=name) for name in ("old", "combined"))
        recent = {1: combined, 2: result, 3: delayed(m, result, name="result_before")}
        recent[4] = delayed(m, recent[3], name="result_before_that")
        row = select(bank[2], stored)
        for distance in (4, 3, 2, 1):
            row = Mux(follows(distance), recent[distance], row)
        pairs = zip(split(old, SUM_BITS), self.fill.sums, strict=True)
        m.d.comb += combined.eq(Cat(_combined(a.as_signed(), b, update[3]) for a, b in pairs))
        m.d.sync += [old.eq(row), result.eq(combined)]

        m.d.sync += self.fill.bank_freed.eq(self.drain.release)
        m.d.comb += [
            self.drain.filled.eq(full.bit_select(draining, 1)),
            self.drain.sums.eq(select(delayed(m, draining, 2, name="drained"), stored)),
        ]
        return m


def _combined(old: Value, new: Value, update: data.View) -> Value:
    replace = update.overwrite | (update.maximum & (new > old))
    return Mux(replace, new, Mux(update.maximum, old, old + new))[:SUM_BITS]
