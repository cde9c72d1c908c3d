"""Holds the cocotb test that a bus device runs, which does what the parent process asks."""

import contextlib
from multiprocessing.connection import Connection
from typing import Any

import cocotb
from cocotb.task import bridge

from tpugen.spec.errors import TpugenError
from tpugen_cosim.benches.block import given_config
from tpugen_cosim.hosts.axi_host import AxiHost
from tpugen_cosim.hosts.pcie_host import PcieHost
from tpugen_cosim.hosts.wishbone_host import WishboneHost

_HOSTS = {"pcie": PcieHost, "axi": AxiHost, "wishbone": WishboneHost}


@cocotb.test()
async def serves(dut: Any) -> None:
    await bridge(_serve)(dut)


def _serve(dut: Any) -> None:
    parent = Connection(int(str(cocotb.plusargs["connection"])))
    kind, *adapter = str(cocotb.plusargs["host"]).split(":")
    host = _HOSTS[kind](dut, given_config(), *adapter)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, arguments, options = parent.recv()
            try:
                parent.send(getattr(host, method)(*arguments, **options))
            except TpugenError as error:
                parent.send(error)
