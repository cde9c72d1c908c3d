"""Rectangles of PEs. A large one is a stack of strips, and a strip is a row of patches."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies
from tpugen_hdl.matrix.pe import BorrowingElement, LendingElement, ProcessingElement
from tpugen_hdl.parts import emitted_once
from tpugen_hdl.pipeline import delayed, select, split

_ACROSS, _DOWN = ["x", "swap", "load", "tap", "lend"], ["weight", "sum"]
_LARGEST_PATCH = 16 * 16


def grid(rows: int, cols: int, **shape: Any) -> "_Grid":
    if rows * cols <= _LARGEST_PATCH:
        return _Patch(rows, cols, **shape)
    # Small patches are quicker to build, and few patches quicker to simulate.
    return _Mosaic(rows, cols, side=8 if rows * cols <= 64 * 64 else 16, **shape)


class _Grid(wiring.Component):
    """Its ports are those of the PEs on its four edges, side by side.

    With more `taps` than `rows`, it has one more row at the bottom. If it `lends`, that row
    has no multipliers of its own.
    """

    def __init__(
        self,
        rows: int,
        cols: int,
        *,
        pe: type[ProcessingElement],
        taps: int,
        operand_bits: int,
        sum_bits: int,
        latency: int,
        lends: bool,
    ) -> None:
        self.rows, self.cols, self.taps, self.pe = rows, cols, taps, pe
        self.operand_bits, self.sum_bits, self.latency = operand_bits, sum_bits, latency
        self.lends = lends
        lenders, rows = rows * lends, max(rows, taps)
        across, down, sums = rows * operand_bits, cols * operand_bits, cols * sum_bits
        super().__init__(
            {
                "x_in": In(across),  # each row's operand, on the left
                "swap_in": In(rows),  # each row's swap, on the left
                "load_in": In(rows),  # each row's load, on the left
                "tap_in": In(taps),  # the top rows that take `samples` in place of `x_in`
                "lend_in": In(lenders),  # the rows whose multiplier that extra row may use
                "weight_in": In(down),  # each column's new weight, at the top
                "sum_in": In(sums),  # each column's sum so far, at the top
                "x_out": Out(across),  # `x_in`, on the right
                "swap_out": Out(rows),  # `swap_in`, on the right
                "load_out": Out(rows),  # `load_in`, on the right
                "tap_out": Out(taps),  # `tap_in`, on the right
                "lend_out": Out(lenders),  # `lend_in`, on the right
                "weight_out": Out(down),  # `weight_in`, at the bottom
                "sum_out": Out(sums),  # `sum_in` with these rows' products, at the bottom
                "samples": In(taps * down),  # for each column, its own channel for each tap
            }
        )


class _Patch(_Grid):
    """Places its PEs one by one."""

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        across = {name: getattr(self, f"{name}_in") for name in _ACROSS}
        samples, bottom = split(self.samples, self.operand_bits), []
        for c in range(self.cols):
            column = self._column(m, c)
            across = self._pass_right(m, column, across, samples[c * self.taps :], c)
            weight = self.weight_in.word_select(c, self.operand_bits)
            total = self.sum_in.word_select(c, self.sum_bits)
            for pe in column:
                m.d.comb += [pe.weight_in.eq(weight), pe.sum_in.eq(total)]
                weight, total = pe.weight_out, pe.sum_out
            bottom.append(column[-1])
        m.d.comb += [getattr(self, f"{name}_out").eq(across[name]) for name in _ACROSS]
        m.d.comb += [getattr(self, f"{n}_out").eq(_joined(bottom, f"{n}_out")) for n in _DOWN]
        return m

    def _column(self, m: Module, c: int) -> list[ProcessingElement]:
        widths = self.operand_bits, self.sum_bits
        kind = LendingElement if self.lends else self.pe
        column = [kind(*widths, self.latency) for _ in range(self.rows)]
        if self.lends:
            borrower = BorrowingElement(*widths, latencies.NINTH_ROW)
            m.d.comb += borrower.borrowed.eq(_lent_product(m, column, f"lender{c}"))
            m.d.comb += [pe.other_weight.eq(borrower.own_weight) for pe in column]
            column.append(borrower)
        elif self.taps > self.rows:
            column.append(self.pe(*widths, latencies.NINTH_ROW))
        for r, pe in enumerate(column):
            m.submodules[f"pe_{r}_{c}"] = pe
        return column

    def _pass_right(
        self,
        m: Module,
        column: list[ProcessingElement],
        left: dict[str, Value],
        samples: list[Value],
        c: int,
    ) -> dict[str, Value]:
        """Gives a column what comes from its `left`, and returns what leaves on its right."""
        operands = split(left["x"], self.operand_bits)
        for r, tap in enumerate(left["tap"]):
            operands[r] = Mux(tap, samples[r], operands[r])
        for r, lend in enumerate(left["lend"]):
            operands[r] = Mux(lend, column[-1].x_in, operands[r])
            m.d.comb += column[r].lend_in.eq(lend)
        for pe, x, swap, load in zip(column, operands, left["swap"], left["load"], strict=True):
            m.d.comb += [pe.x_in.eq(x), pe.swap_in.eq(swap), pe.load_in.eq(load)]
        return {name: _joined(column, f"{name}_out") for name in ("x", "swap", "load")} | {
            "tap": delayed(m, left["tap"], name=f"tap{c}"),
            "lend": _joined(column[: len(left["lend"])], "lend_out"),
        }


class Block(_Patch):
    """Verilator compiles this patch of a large array once, apart from the rest."""


class _Mosaic(_Grid):
    """Cuts a tall grid into strips of `side` rows, and one such strip into blocks."""

    def __init__(self, rows: int, cols: int, *, side: int, **shape: Any) -> None:
        super().__init__(rows, cols, **shape)
        self.side = side

    @emitted_once
    def elaborate(self, platform: object) -> Module:
        m = Module()
        side, rows, cols = self.side, self.rows, self.cols
        if rows > side:
            strips = [range(rows)[top : top + side] for top in range(0, rows, side)]
            pieces = [
                self._piece(len(own), cols, sum(r < self.taps for r in own)) for own in strips
            ]
            through, beside = _DOWN, _ACROSS
            by_column = split(self.samples, self.taps * self.operand_bits)
            share = side * self.operand_bits
            tops = range(0, self.taps * self.operand_bits, share)
            samples = Cat(own[top : top + share] for top in tops for own in by_column)
        else:
            lefts = range(0, cols, side)
            pieces = [self._piece(rows, min(side, cols - c), self.taps) for c in lefts]
            through, beside, samples = _ACROSS, _DOWN, self.samples

        for number, piece in enumerate(pieces):
            m.submodules[f"piece{number}"] = piece
        for name in through:
            self._chain(m, pieces, name)
        for name in beside:
            m.d.comb += _joined(pieces, f"{name}_in").eq(getattr(self, f"{name}_in"))
            m.d.comb += getattr(self, f"{name}_out").eq(_joined(pieces, f"{name}_out"))
        m.d.comb += _joined(pieces, "samples").eq(samples)
        return m

    def _chain(self, m: Module, pieces: list[_Grid], name: str) -> None:
        """Leads one signal in at this grid's edge, through each piece in turn, and out again."""
        signal = getattr(self, f"{name}_in")
        for piece in pieces:
            m.d.comb += getattr(piece, f"{name}_in").eq(signal)
            signal = getattr(piece, f"{name}_out")
        m.d.comb += getattr(self, f"{name}_out").eq(signal)

    def _piece(self, rows: int, cols: int, taps: int) -> _Grid:
        shape = {
            name: getattr(self, name)
            for name in ("pe", "operand_bits", "sum_bits", "latency", "lends")
        }
        if cols <= self.side:
            return Block(rows, cols, taps=taps, **shape)
        return _Mosaic(rows, cols, side=self.side, taps=taps, **shape)


def _lent_product(m: Module, column: list[ProcessingElement], name: str) -> Value:
    """Several rows may lend at once, and then make the same product. With none, it is zero."""
    lends = _joined(column, "lend_out")
    row = Signal(range(len(column)), reset_less=True, name=name)
    for number, lend in enumerate(lends):
        with m.If(lend):
            m.d.sync += row.eq(number)
    wait = latencies.PRODUCT - 1
    product = select(delayed(m, row, wait - 1, name=f"{name}_late"), [pe.product for pe in column])
    return Mux(delayed(m, lends.any(), wait, name=f"has_{name}"), product, 0)


def _joined(pieces: Sequence[wiring.Component], port: str) -> Value:
    return Cat(getattr(piece, port) for piece in pieces)
