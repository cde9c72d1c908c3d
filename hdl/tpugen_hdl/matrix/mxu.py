"""Describes the weight-stationary systolic array, with its skew and de-skew."""

from amaranth import Cat, Module, Mux, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen.spec import latencies, windows
from tpugen_hdl.matrix.grid import grid
from tpugen_hdl.matrix.pe import ProcessingElement
from tpugen_hdl.matrix.skew import skewed
from tpugen_hdl.pipeline import delayed, split


class Mxu(wiring.Component):
    """In this array of R × C PEs, activations move right, and sums and new weights move down.

    Every input is skewed alike, so from outside the array acts at once, `latency` cycles late.

    - With `dense[r]` set for each row in use, `sums[c] = Σ x[r] × tile[r][c]`.
    - With `tap[r]` set instead, each column is a transposed FIR filter on its own channel:
      `sums[c] = Σ x[c] as it is r cycles later × tile[r][c]`. Only the first three rows filter
      `x`: each further segment of three has its own vector in `lines`.
    - A row with `blank[r]` set instead multiplies `pad`.

    With `taps` = R + 1 there is one more row. If the array `lends`, that row has no multipliers,
    and its product is made by a row that is `idle`. A vector that uses it must then be followed by
    an idle one within R cycles.

    The next tile may start loading in the cycle of a swap, so tiles of h rows can follow each other
    every h cycles.
    """

    def __init__(
        self,
        rows: int,
        cols: int,
        *,
        taps: int,
        operand_bits: int = 8,
        sum_latency: int = 1,
        pe: type[ProcessingElement] = ProcessingElement,
        lends: bool = True,
    ) -> None:
        if taps > rows + (sum_latency == 1):
            raise ValueError(
                f"{rows} rows with a sum_latency of {sum_latency} cannot take {taps} taps"
            )
        self.rows, self.cols, self.taps = rows, cols, taps
        self.pe, self.sum_latency, self.lends = pe, sum_latency, lends and taps > rows
        self.operand_bits, self.sum_bits = pe.widths(operand_bits, rows)
        operand = signed(self.operand_bits)
        row = data.ArrayLayout(operand, cols)
        super().__init__(
            {
                # The vector: an operand for each row, or a sample for each column.
                "x": In(data.ArrayLayout(operand, max(rows, cols))),
                "dense": In(rows),  # the rows that multiply `x[r]`
                "tap": In(taps),  # the rows that act as the taps of a filter instead
                "lines": In(data.ArrayLayout(row, windows.segments(taps) - 1)),  # their samples
                "blank": In(taps),  # the taps that lie in the padding
                "pad": In(operand),  # what those multiply
                "idle": In(int(self.lends)),  # nobody wants the sums of this `x`
                "swap": In(1),  # brings the shadow tile into use, from this `x` on
                "weights": In(row),  # a row of the next tile
                "load": In(max(rows, taps)),  # the row of the shadow tile that takes them
                # `latency` cycles after `x`.
                "sums": Out(data.ArrayLayout(signed(self.sum_bits), cols)),
            }
        )

    @property
    def latency(self) -> int:
        product, borrows = self.pe.PRODUCT_LATENCY, self.taps > self.rows
        return latencies.array(self.rows, self.cols, self.sum_latency, product, borrows)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rows, cols, step = self.rows, self.cols, self.sum_latency
        widths = {"operand_bits": self.operand_bits, "sum_bits": self.sum_bits}
        m.submodules.pes = pes = grid(
            rows, cols, pe=self.pe, taps=self.taps, latency=step, lends=self.lends, **widths
        )
        x = split(self.x.as_value(), self.operand_bits)
        operands = [Mux(self.dense[r], x[r], 0) if r < rows else 0 for r in range(len(self.load))]
        for r, blank in enumerate(self.blank):
            operands[r] = Mux(blank, self.pad.as_unsigned(), operands[r])
        for port, lanes, cycles in (
            ("x_in", operands, step),
            ("load_in", list(self.load), step),
            ("tap_in", list(self.tap), step),
            ("weight_in", split(self.weights.as_value(), self.operand_bits), 1),
        ):
            m.d.comb += getattr(pes, port).eq(Cat(skewed(m, lanes, cycles, f"{port}_skew")))
        sums = skewed(m, split(pes.sum_out, self.sum_bits)[::-1], 1, "deskew")[::-1]
        m.d.comb += [
            pes.swap_in.eq(self._down_the_rows(m, self.swap, len(pes.swap_in), "swap")),
            pes.lend_in.eq(self._down_the_rows(m, self.idle, len(pes.lend_in), "idle")),
            pes.samples.eq(self._samples(m, Cat(x[:cols]))),
            self.sums.eq(Cat(sums)),
        ]
        return m

    def _down_the_rows(self, m: Module, flag: Value, rows: int, name: str) -> Value:
        """Returns a bit for each row, as `flag` was when the vector that is now there entered."""
        flags = [flag]
        for r in range(1, rows):
            flags.append(delayed(m, flags[-1], self.sum_latency, name=f"{name}_skew{r}"))
        return Cat(flags[:rows])

    def _samples(self, m: Module, live: Value) -> Value:
        """Each row down has one cycle less skew than its sums, so it sees the next sample."""
        lines = [live, *(line.as_value() for line in self.lines)]
        by_segment = [
            Cat(skewed(m, split(line, self.operand_bits), 1, f"segment{number}_skew"))
            for number, line in enumerate(lines)
        ]
        by_row = []
        for r in range(self.taps):
            own = by_segment[min(r // windows.SEGMENT_ROWS, len(lines) - 1)]
            late = delayed(m, own, r * (self.sum_latency - 1), name=f"samples{r}")
            by_row.append(split(late, self.operand_bits))
        return Cat(zip(*by_row, strict=True))
