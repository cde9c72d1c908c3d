"""Tests the whole core, through its driver, against the golden model."""

from typing import Any

from tpugen.spec.config import Config
from tpugen_cosim.benches.block import Block
from tpugen_cosim.benches.rig import Rig
from tpugen_cosim.benches.scenarios import SCENARIOS
from tpugen_cosim.hosts.core_host import CoreHost
from tpugen_hdl import Core


def design(config: Config) -> Core:
    return Core(config)


class _CoreRig(Rig):
    beat_channels = ("host_read_answer", "host_write", "host_write_answer")

    def make_host(self, dut: Any) -> CoreHost:
        return CoreHost(Block(dut, design))


globals().update(_CoreRig.tests(SCENARIOS))
