"""The weight-stationary systolic array, with its skew and de-skew."""

from amaranth import Module, Mux, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tpugen_hdl.matrix.pe import ProcessingElement
from tpugen_hdl.pipeline import delayed


class Mxu(wiring.Component):
    """R × C processing elements. Activations move right; sums and new weights move down.

    Every input is skewed alike, so from outside the array acts at once, `latency` cycles late:

    - `load[r]` writes `weights` into row r of the shadow tile, and `swap` brings that tile into
      use from this cycle's `x` on. The next tile may start loading in the cycle of the swap, so
      tiles of h rows can follow each other every h cycles.
    - With `dense[r]` set for each row in use, `sums[c] = Σ x[r] × tile[r][c]`.
    - With `tap[r]` set instead, each column is a transposed FIR filter on its own channel:
      `sums[c] = Σ x[c] as it is r cycles later × tile[r][c]`.
    """

    def __init__(
        self, rows: int, cols: int, *, taps: int, operand_bits: int = 8, sum_latency: int = 1
    ) -> None:
        self.rows, self.cols, self.taps = rows, cols, taps
        self.operand_bits, self.sum_latency = operand_bits, sum_latency
        self.sum_bits = 2 * operand_bits + rows.bit_length() - 1
        operand = signed(operand_bits)
        super().__init__(
            {
                "x": In(data.ArrayLayout(operand, max(rows, cols))),
                "dense": In(rows),
                "tap": In(taps),
                "swap": In(1),
                "weights": In(data.ArrayLayout(operand, cols)),
                "load": In(rows),
                "sums": Out(data.ArrayLayout(signed(self.sum_bits), cols)),
            }
        )

    @property
    def latency(self) -> int:
        return ProcessingElement.PRODUCT_LATENCY + self.rows * self.sum_latency + self.cols - 1

    def elaborate(self, platform: object) -> Module:
        m = Module()
        weights = [delayed(m, w, c, name=f"weight_skew{c}") for c, w in enumerate(self.weights)]
        sums: list[Value | int] = [0] * self.cols
        channels = [delayed(m, self.x[c], c, name=f"channel_skew{c}") for c in range(self.cols)]
        swap = self.swap

        for r in range(self.rows):
            skew = r * self.sum_latency
            x = delayed(m, Mux(self.dense[r], self.x[r], 0), skew, name=f"x_skew{r}")
            load = delayed(m, self.load[r], skew, name=f"load_skew{r}")
            tap = delayed(m, self.tap[r], skew, name=f"tap_skew{r}") if r < self.taps else None
            row_swap = swap
            for c in range(self.cols):
                pe = ProcessingElement(self.operand_bits, self.sum_bits, self.sum_latency)
                m.submodules[f"pe_{r}_{c}"] = pe
                if tap is not None:
                    # One cycle less skew for each row down, so each sees the next sample.
                    x = Mux(tap, delayed(m, channels[c], skew - r, name=f"sample{r}_{c}"), x)
                    tap = delayed(m, tap, name=f"tap{r}_{c}")
                m.d.comb += [
                    pe.x_in.eq(x),
                    pe.swap_in.eq(row_swap),
                    pe.load_in.eq(load),
                    pe.weight_in.eq(weights[c]),
                    pe.sum_in.eq(sums[c]),
                ]
                x, row_swap, load = pe.x_out, pe.swap_out, pe.load_out
                weights[c], sums[c] = pe.weight_out, pe.sum_out
            swap = delayed(m, swap, self.sum_latency, name=f"swap_skew{r + 1}")

        for c, total in enumerate(sums):
            m.d.comb += self.sums[c].eq(delayed(m, total, self.cols - 1 - c, name=f"deskew{c}"))
        return m
