"""Holds all the branches from a core's units to its CMEM."""

from amaranth import Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import Out, connect, flipped

from tpugen.spec import cmem
from tpugen.spec.config import Config
from tpugen_hdl.cmem.branches import ReadBranch, WriteBranch
from tpugen_hdl.cmem.ports import user_signature
from tpugen_hdl.control.registers import GAIN_BITS
from tpugen_hdl.pipeline import fires


def users_of(config: Config) -> list[str]:
    """Returns the names of CMEM's users, in the order in which they get a bank."""
    tables = ["table_reads", "table_writes"] * config.sparse
    return ["weight_reads", *tables, "dma_reads", "dma_writes", "fill_writes"]


def cmem_signature(config: Config) -> wiring.Signature:
    user = user_signature(cmem.word_bytes(config))
    return wiring.Signature(
        {
            **{name: Out(user) for name in users_of(config)},  # to the banks
            "read_bytes": Out(GAIN_BITS),  # by them all, in the cycle before
            "write_bytes": Out(GAIN_BITS),  # likewise
        }
    )


class Junction:
    """Adds the branches to a module, and counts what they move."""

    def __init__(self, m: Module, config: Config, port: wiring.PureInterface) -> None:
        self._m, self._branches = m, dict[str, ReadBranch | WriteBranch]()
        moved: dict[type, list] = {ReadBranch: [], WriteBranch: []}
        for name in users_of(config):
            user = getattr(port, name)
            kind = ReadBranch if name.endswith("reads") else WriteBranch
            branch = self._branches[name] = kind(config, by_row=not name.startswith("dma"))
            m.submodules[f"cmem_{name}"] = branch
            connect(m, branch.cmem, flipped(user))
            moved[kind].append(Mux(fires(user.access), branch.beat_bytes, 0))
        m.d.sync += port.read_bytes.eq(sum(moved[ReadBranch]))
        m.d.sync += port.write_bytes.eq(sum(moved[WriteBranch]))

    def before(self, name: str, outer: wiring.PureInterface | None) -> wiring.PureInterface:
        """Returns the port for that user, in place of the `outer` one that it would have had."""
        branch = self._branches[name]
        if outer is None:
            self._m.d.comb += branch.outer.settled.eq(1)
        else:
            connect(self._m, branch.outer, outer)
        return branch.inner
