"""Tests the processing element."""

from typing import Any

from tpugen.spec.config import Config
from tpugen_cosim.benches.block import Block, bench
from tpugen_hdl import ProcessingElement

_SUM_BITS = 24


def design(config: Config) -> ProcessingElement:
    return ProcessingElement(8, _SUM_BITS, config.sum_latency)


@bench(cycles=3000)
async def multiplies_by_the_weight_in_use(dut: Any) -> None:
    pe = await Block(dut, design).reset(load_in=1, swap_in=1)
    latency, lead = pe.config.sum_latency, ProcessingElement.PRODUCT_LATENCY
    shadow = weight = 0
    sent: list[dict[str, int]] = []
    products = []
    for _ in range(2):
        await pe.cycle()
    for now in range(2000):
        x, new_weight = pe.int8s(2)
        sent.append(
            {
                "x_in": x,
                "weight_in": new_weight,
                "swap_in": pe.chance(0.3),
                "load_in": pe.chance(0.3),
                "sum_in": pe.between(-(1 << 22), 1 << 22),
            }
        )
        await pe.cycle(**sent[-1])
        weight = shadow if sent[-1]["swap_in"] else weight
        shadow = new_weight if sent[-1]["load_in"] else shadow
        products.append(x * weight)
        if now >= latency + lead:
            assert pe["sum_out"] == sent[now - latency]["sum_in"] + products[now - latency - lead]
            assert pe["weight_out"] == sent[now - latency]["weight_in"]
            assert all(pe[f"{n}_out"] == sent[now - 1][f"{n}_in"] for n in ("x", "swap", "load"))
