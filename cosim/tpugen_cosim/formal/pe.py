"""Proves the PE's arithmetic equal to shifts and adds, for every operand, sum, load and swap."""

import functools
from typing import Any

from amaranth import Cat, Mux, Signal, Value, signed

from tpugen_cosim.formal.harness import Harness
from tpugen_cosim.formal.prover import Proof
from tpugen_hdl.matrix import pe


def _long_multiplication(x: Value, weight: Value) -> Value:
    *terms, sign_term = (Mux(bit, x << place, 0) for place, bit in enumerate(weight))
    return (sum(terms) - sign_term)[: 2 * len(x)].as_signed()


def _describe(h: Harness, hdl: Any, bits: int, latency: int, lends: bool = False) -> None:
    m, block = (
        h.m,
        (hdl.LendingElement if lends else hdl.ProcessingElement)(bits, 3 * bits, latency),
    )
    inside = h.place(block)
    h.free(block.x_in, block.swap_in, block.load_in, block.weight_in, block.sum_in)
    waiting, in_use = Signal(signed(bits)), Signal(signed(bits))
    m.d.sync += waiting.eq(Mux(block.load_in, block.weight_in, waiting))
    m.d.sync += in_use.eq(Mux(block.swap_in, waiting, in_use))
    factor = Mux(h.past(block.lend_in), h.past(block.other_weight), in_use) if lends else in_use
    product = h.past(_long_multiplication(h.past(block.x_in), factor))
    total = (block.sum_in + product)[: 3 * bits].as_signed()
    h.rule("the sum gains x times the weight in use", block.sum_out == h.past(total, latency))
    h.rule("weights go down with the sums", block.weight_out == h.past(block.weight_in, latency))
    for name in ("x", "swap", "load"):
        entering, leaving = getattr(block, f"{name}_in"), getattr(block, f"{name}_out")
        h.rule(f"{name} goes right in a cycle", leaving == h.past(entering))
    if lends:
        h.free(block.lend_in, block.other_weight)
        h.rule("it offers that product", block.product == product)
        h.lemmas((inside("factor") == factor, 1))
    own = Cat(inside("shadow"), inside("weight"), block.product if lends else inside("product"))
    h.lemmas((own == Cat(waiting, in_use, product), 1))
    h.goal = h.past((product == 4 ** (bits - 1)) & (block.sum_in == 1), latency)  # as -128 × -128


_LENDING_FAULTS = {
    "self.other_weight, next_weight": "self.other_weight, weight",
    "Mux(self.lend_in, self": "Mux(self.lend_out, self",
}
_FAULTS = {
    "product = delayed(m, x * weight": "product = delayed(m, x * weight.as_unsigned()",
    "swap_in, shadow, weight": "swap_in, self.weight_in, weight",
}
PROOFS = [
    Proof(f"pe_{n}_bits", pe, functools.partial(_describe, bits=n, latency=latency), _FAULTS, n < 8)
    for n, latency in ((5, 3), (8, 1))
]
_lending = functools.partial(_describe, bits=5, latency=1, lends=True)
PROOFS.append(Proof("pe_lending", pe, _lending, _LENDING_FAULTS, True))
