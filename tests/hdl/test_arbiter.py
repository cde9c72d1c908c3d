import pytest
from amaranth.sim import Simulator

from tpugen import Config
from tpugen_hdl.memory.arbiter import BufferArbiter, lookup_latency


@pytest.mark.parametrize("latency", [3, 7])
def test_a_spare_port_answers_its_reads_and_not_its_writes(latency):
    """The SparseCore would take a late answer to a write for its next instruction's first index."""
    config = Config.preset("train", buffer_latency=latency)
    arbiter, answers = BufferArbiter(config, spares=1), []
    (port,), masks = arbiter.spare, [1, 0, 0x80, 0]

    async def bench(ctx):
        for cycle in range(20):
            ctx.set(port.access.valid, cycle < len(masks))
            ctx.set(port.access.payload.mask, masks[cycle % len(masks)])
            if ctx.get(port.data.valid):
                answers.append(cycle - lookup_latency(config))
            await ctx.tick()

    simulator = Simulator(arbiter)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    assert answers == [1, 3]
