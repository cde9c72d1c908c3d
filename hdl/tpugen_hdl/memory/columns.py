"""One column of the accumulators: its share of both banks, and its adder."""

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec.depths import PASS_CYCLES
from tpugen.spec.formats import SIGN
from tpugen_hdl.floats import conversions
from tpugen_hdl.floats.arithmetic import Adder
from tpugen_hdl.memory.ram import Ram
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed, named, select

SUM_BITS = 32


def control_layout(rows: int, floats: bool) -> data.StructLayout:
    """Bit n of `follows` says that the update n + 1 cycles earlier was to the same row."""
    return data.StructLayout(
        {"read_rows": data.ArrayLayout(range(rows), 2), "follows": 4}
        | dict.fromkeys(("filling", "draining", "overwrite", "maximum"), 1)
        | {"writes": 2, "write_row": range(rows)}
        | ({"is_float": 1} if floats else {})
    )


class Column(wiring.Component):
    """Stage 0 addresses the bank, 2 has the row, 3 adds `sum`, and `WRITE_STAGE` writes it back."""

    WRITE_STAGE = 4

    def __init__(self, rows: int, sum_bits: int) -> None:
        self.rows, self.sum_bits = rows, sum_bits
        super().__init__(
            {
                "control": In(control_layout(rows, isinstance(self, FloatColumn))),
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
        self._update(m, stored, old, result)
        m.d.comb += self.drained.eq(select(control.draining, stored))
        return m

    def _update(self, m: Module, stored: list[Value], old: Signal, result: Signal) -> None:
        control, combined = self.control, _combined(self.control, old, self.sum)
        # The last four results may not have reached the bank yet; the youngest wins.
        recent = [named(m, combined, "combined"), result, delayed(m, result, name="result_before")]
        recent.append(delayed(m, recent[-1], name="result_before_that"))
        row = select(control.filling, stored)
        for age in reversed(range(4)):
            row = Mux(control.follows[age], recent[age], row)[:SUM_BITS]
        m.d.sync += [old.eq(row), result.eq(recent[0])]


class FloatColumn(Column):
    """Takes fp32 sums, and keeps them as fp32 or int32. It is too deep to forward any."""

    WRITE_STAGE = PASS_CYCLES - 1

    def _update(self, m: Module, stored: list[Value], old: Signal, result: Signal) -> None:
        control, wait = self.control, conversions.LATENCY
        m.d.sync += old.eq(select(control.filling, stored))
        real = Adder().of(m, Mux(control.overwrite, SIGN, old), self.sum, "adder")
        later, whole = delayed(m, control, wait, name="later"), conversions.to_int(m, self.sum)
        whole = _combined(later, delayed(m, old, wait, name="old_later"), whole.as_signed())
        whole = delayed(m, whole, Adder.LATENCY - wait, name="whole_result")
        is_float = delayed(m, control.is_float, Adder.LATENCY, name="is_float")
        m.d.comb += result.eq(Mux(is_float, real, whole))


def _combined(control: data.View, old: Value, new: Value) -> Value:
    replace = control.overwrite | (control.maximum & (new > old))
    return Mux(replace, new, Mux(control.maximum, old, old + new))[:SUM_BITS]
