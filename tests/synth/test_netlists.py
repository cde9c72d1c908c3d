"""A network on each board's netlist, after Yosys and at gate level."""

from unittest import mock

import numpy as np
import pytest

import tpugen
from tests.networks import Network
from tests.synth.gate_level import gate_level_simulator
from tpugen_cosim import board_sim
from tpugen_cosim.board_ports import SimulatedNetwork, SimulatedPort
from tpugen_synth import BOARDS, flow, tools
from tpugen_synth.families import family_of

pytestmark = [pytest.mark.bitstream, pytest.mark.netlist]


def must_run_a_network(board, program, folder):
    network = Network(4, (1, 4, 4, 3))
    network.conv(5, window=(2, 2), stride=(1, 1))
    network.residual()
    network.depthwise(window=(3, 3), stride=(1, 1), padding="SAME")
    network.max_pool(window=(2, 2), stride=(2, 2))
    network.dense(6)
    model, x = network.save(folder), network.sample()
    with tpugen.open("golden", board.config) as golden:
        layers = golden.run(tpugen.compile(model, board.config, keep_layers=True), x).layers
    assert len(layers) == 6 and all(len(np.unique(layer)) > 4 for layer in layers.values())
    port = (SimulatedNetwork if board.address else SimulatedPort)(program, board, board.divisor)
    # Gates are slow, so the code and the weights go straight into any DRAM.
    with (
        mock.patch.multiple(board_sim, simulated_port=lambda *_, **__: port, PRELOADED_BYTES=256),
        tpugen.open("board-sim", board=board) as tpu,
    ):
        result = tpu.run(tpugen.compile(model, board.config), x)
    np.testing.assert_array_equal(result.outputs, layers[network.last.name])


# The ECPIX-5's revisions differ only in how they are flashed.
@pytest.mark.parametrize("name", [name for name in BOARDS if name != "ecpix5-85-r03"])
def test_the_netlist_runs_a_network_as_the_golden_model_does(name, tmp_path):
    family = family_of(board := BOARDS[name])
    tools.run(*flow._prepare(family, board.config, 1, tmp_path)[0], folder=tmp_path)
    family.refine(tmp_path)
    must_run_a_network(board, gate_level_simulator(family, tmp_path), tmp_path)
