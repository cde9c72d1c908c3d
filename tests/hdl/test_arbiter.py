import pytest
from amaranth.sim import Simulator

from tpugen.spec import latencies
from tpugen_hdl.memory.access import BufferShape
from tpugen_hdl.memory.arbiter import BufferArbiter


@pytest.mark.parametrize("latency", [3, 7])
def test_a_spare_port_answers_its_reads_and_not_its_writes(latency):
    """The SparseCore would take a late answer to a write for its next instruction's first index."""
    arbiter, answers = (
        BufferArbiter(BufferShape(1024, 8, latency), host_bytes=8, weight_bytes=8, spares=[8]),
        [],
    )
    (port,), masks = arbiter.spare, [1, 0, 0x80, 0]

    async def bench(ctx):
        for cycle in range(20):
            ctx.set(port.access.valid, cycle < len(masks))
            ctx.set(port.access.payload.mask, masks[cycle % len(masks)])
            if ctx.get(port.data.valid):
                answers.append(cycle - latencies.lookup(latency))
            await ctx.tick()

    simulator = Simulator(arbiter)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    assert answers == [1, 3]
