"""Keeps two banks of sums. The array fills one while the activation unit drains the other."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen.spec.depths import PASS_CYCLES
from tpugen_hdl.memory.columns import (
    ADD_STAGE,
    FETCH_STAGE,
    FORWARDED,
    ROW_STAGE,
    SUM_BITS,
    Column,
    FloatColumn,
    control_layout,
)
from tpugen_hdl.pipeline import delayed, flow, require_depth


def update_layout(rows: int, floats: bool) -> data.StructLayout:
    """An update adds one vector of sums to `row`, unless a flag says otherwise."""
    return data.StructLayout(
        {
            "row": range(rows),
            "overwrite": 1,  # the sums replace the row
            "maximum": 1,  # each replaces its own if it is larger
            "closes_chunk": 1,  # the bank is then full, and the next update goes to the other
        }
        | ({"is_float": 1} if floats else {})
    )


def fill_signature(rows: int, cols: int, sum_bits: int, floats: bool) -> wiring.Signature:
    """After closing two chunks, the sender must see `bank_freed` before it starts another."""
    return wiring.Signature(
        {
            "update": Out(flow(update_layout(rows, floats))),  # what to do with the next sums
            # `Accumulators.SUMS_DELAY` cycles after their update.
            "sums": Out(data.ArrayLayout(signed(sum_bits), cols)),
            "bank_freed": In(1),  # pulses when a chunk is about to have been drained
        }
    )


def drain_signature(rows: int, cols: int) -> wiring.Signature:
    """The activation unit reads the rows of one chunk after another."""
    return wiring.Signature(
        {
            "filled": In(1),  # a whole chunk can be read
            "row": Out(range(rows)),  # of the oldest chunk
            "sums": In(SUM_BITS * cols),  # that row, `Accumulators.READ_LATENCY` cycles later
            "release": Out(1),  # frees the chunk's bank; may come with its last `row`
            "notice": Out(1),  # pulses once a chunk, when `release` will beat any new pass's update
        }
    )


class Accumulators(wiring.Component):
    """Updates one row in every cycle, in any order, while a row of the other bank is drained.

    With `floats` the sums come as fp32, and two updates to one row must be `PASS_CYCLES` apart.
    """

    SUMS_DELAY = latencies.SUMS_DELAY
    READ_LATENCY = latencies.ACCUMULATOR_READ

    def __init__(self, rows: int, cols: int, sum_bits: int, *, floats: bool = False) -> None:
        self.rows, self.cols, self.floats = rows, cols, floats
        super().__init__(
            {
                "fill": In(fill_signature(rows, cols, sum_bits, floats)),  # from the matrix unit
                "drain": In(drain_signature(rows, cols)),  # to the activation unit
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        kind = FloatColumn if self.floats else Column
        self._require_depths(kind)
        control = Signal(control_layout(self.rows, self.floats))
        self._share_banks(m, control, self._follow_updates(m, control, kind.WRITE_STAGE))

        columns = [kind(self.rows, len(total)) for total in self.fill.sums]
        for number, (column, total) in enumerate(zip(columns, self.fill.sums, strict=True)):
            m.submodules[f"column{number}"] = column
            m.d.comb += [column.control.eq(control), column.sum.eq(total)]
        m.d.comb += self.drain.sums.eq(Cat(column.drained for column in columns))
        return m

    def _require_depths(self, kind: type[Column]) -> None:
        require_depth("reading a row", built=ROW_STAGE, stated=self.READ_LATENCY)
        require_depth("fetching a row to update", built=ADD_STAGE, stated=self.SUMS_DELAY)
        if self.floats:
            require_depth("a float update", built=kind.WRITE_STAGE + 1, stated=PASS_CYCLES)
        else:
            require_depth("adding", built=kind.WRITE_STAGE - ADD_STAGE, stated=latencies.ACCUMULATE)

    def _follow_updates(self, m: Module, control: data.View, write_stage: int) -> Value:
        """Takes each update through the stages, and returns whether one that is written closes."""
        filling = Signal()
        with m.If(self.fill.update.valid & self.fill.update.payload.closes_chunk):
            m.d.sync += filling.eq(~filling)
        valid, update, bank = [self.fill.update.valid], [self.fill.update.payload], [filling]
        for stage in range(1, write_stage + 1):
            valid.append(delayed(m, valid[-1], name=f"valid{stage}", reset=True))
            update.append(delayed(m, update[-1], name=f"update{stage}"))
            bank.append(delayed(m, bank[-1], name=f"bank{stage}"))

        is_found = update[0].overwrite
        for distance in range(1, FORWARDED + 1):
            same = (update[distance].row == update[0].row) & (bank[distance] == bank[0])
            latest = valid[distance] & same & ~is_found
            is_found |= latest
            stage = ROW_STAGE if distance <= 2 else FETCH_STAGE
            follows = delayed(m, latest, stage, name=f"follows{distance}")
            m.d.comb += control.follows[distance - 1].eq(follows)
        flags = ("overwrite", "is_float") * self.floats
        m.d.comb += [control[flag].eq(update[ADD_STAGE][flag]) for flag in flags]
        fetches = Cat(~is_found & (filling == number) for number in range(2))
        compares = update[FETCH_STAGE].maximum & ~update[FETCH_STAGE].overwrite
        m.d.comb += [
            control.fetches.eq(delayed(m, fetches, ROW_STAGE, name="fetches")),
            control.maximum.eq(delayed(m, compares, name="maximum")),
            control.writes.eq(Cat(valid[-1] & (bank[-1] == number) for number in range(2))),
            control.write_row.eq(update[-1].row),
        ]
        return update[-1].closes_chunk

    def _share_banks(self, m: Module, control: data.View, write_closes_chunk: Value) -> None:
        """A bank's read port serves the updates until the bank is full, and then the drain."""
        updated_row = self.fill.update.payload.row
        draining = Signal()
        full = Signal(2)
        closes = control.writes.any() & write_closes_chunk
        # As the banks take turns, one of them is full if the one to drain is.
        stays = full.all() | (self.drain.filled & ~self.drain.release)
        m.d.sync += self.drain.filled.eq(closes | stays)
        for number in range(2):
            m.d.comb += control.read_rows[number].eq(Mux(full[number], self.drain.row, updated_row))
            with m.If(control.writes[number] & write_closes_chunk):
                m.d.sync += full[number].eq(1)
            with m.If(self.drain.release & (draining == number)):
                m.d.sync += [full[number].eq(0), draining.eq(~draining)]
        # The drain's walker takes one of these cycles, and the streamer's count of banks another.
        freed = delayed(m, self.drain.notice, latencies.BANK_RELEASE - 2, name="freed", reset=True)
        m.d.comb += [
            self.fill.bank_freed.eq(freed),
            control.draining.eq(delayed(m, draining, ROW_STAGE, name="drained")),
        ]
