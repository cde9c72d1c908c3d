"""Lists the designs that between them have every block, and the regression of each."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tpugen.spec import link
from tpugen.spec.config import Config
from tpugen_cosim import native_bench
from tpugen_cosim.bench_runner import run_bench
from tpugen_cosim.shapes import SHAPES
from tpugen_cosim.signoff import cases
from tpugen_cosim.sources import Variant, board_verilog, core_verilog
from tpugen_cosim.testbed import Testbed

_SEED = 1


class Case(NamedTuple):
    name: str
    run: Callable[[Variant], object]  # on any form of the design
    cycles: int = 1_000_000  # that it is likely to stay within


class Block(NamedTuple):
    name: str
    pattern: str  # that the start of its signals' paths match
    faults: int  # to inject into it


@dataclass(frozen=True)
class Design:
    """Describes a bare core, or one on a board."""

    config: Config
    blocks: list[Block]
    is_board: bool = False

    @property
    def clock(self) -> str:
        return "oscillator" if self.is_board else "clk"

    def verilog(self) -> str:
        if not self.is_board:
            return core_verilog(self.config).read_text()
        files = board_verilog(cases.BOARD, self.config, link.MIN_DIVISOR)
        return "\n".join(file.read_text() for file in files)

    def block_of(self, path: str) -> str | None:
        return next((b.name for b in self.blocks if re.match(b.pattern, path)), None)

    def regression(self, programs: int) -> Iterator[Case]:
        """Yields the benches' tests and some of the soak's cases, the quickest first.

        A bare core gets that many random `programs`, and the other kinds are in proportion.
        """
        if self.is_board:
            yield from self._seeded(cases.board_case, range(programs // 25))
        else:
            pods = programs // 12 * bool(self.config.links)
            yield from self._seeded(cases.random_case, range(programs // 5))
            yield from self._seeded(cases.pod_case, range(pods))
            for test in native_bench.TESTS:
                if test is not native_bench.runs_random_programs:
                    yield Case(test.__name__, functools.partial(self._on_a_testbed, test))
            yield from self._seeded(cases.random_case, range(programs // 5, programs))
            yield from self._seeded(cases.mutated_case, range(programs // 10))
            yield self._bench("core")

    def long_runs(self) -> Iterator[Case]:
        """Yields much the same tests as `regression`, in far fewer starts of a simulator."""
        if self.is_board:
            yield from self._seeded(cases.board_case, range(8))
        else:
            yield self._bench("native")
            yield from self._seeded(cases.pod_case, range(24 * bool(self.config.links)))
            yield from [] if self.config.links else [self._bench("core")]

    def _seeded(self, case: Callable[[Config, int, Variant], str], seeds: range) -> Iterator[Case]:
        for seed in seeds:
            run = functools.partial(case, self.config, seed)
            yield Case(f"{case.__name__} {seed}", run, 300_000 if self.is_board else 20_000)

    def _bench(self, name: str) -> Case:
        return Case(name, lambda form: run_bench(name, self.config, seed=_SEED, variant=form))

    def _on_a_testbed(self, test: Callable[[Testbed], None], variant: Variant) -> None:
        with Testbed(self.config, _SEED, variant) as bed:
            test(bed)


_INT8 = [
    Block("Sequencer and registers", r"engine\.sequencer|register_file", 25),
    Block("Host DMAs", r"engine\.(load|store|reads)|host_\w+_port", 15),
    Block("Weight path", r"engine\.weight|weight_read_port", 10),
    Block("Matrix unit", r"engine\.matrix", 20),
    Block("Buffer and accumulators", r"engine\.(buffer|arbiter|accumulators)", 15),
    Block("Activation unit", r"engine\.activation", 15),
]
_OPTIONS = [
    Block("Floats", r"engine\.(matrix\.mxu|accumulators)", 30),
    Block("Vector unit", r"engine\.activation\.(vector|transposer)", 35),
    Block("Loops", r"engine\.sequencer\.(scalars|fetcher(?!\.fetcher))", 20),
    Block("SparseCore", r"engine\.(sparse|far_|weight_(reads|writes))|weight_write_port", 30),
    Block("Links", r"node|engine\.(link|arbiter)", 30),
    Block("CMEM", r"cmem|engine\.(cmem|filler)", 20),
]
_CROSSINGS = r"lite\w+\.(\w+module_\w+_cdc_|mac_core_\w+_cdc_|multireg)|.*(synchronizer|\.locked)"
_BOARD = [
    Block("Clock crossings", _CROSSINGS, 20),
    Block("Board's shell", r"board\.shell\.(?!core)", 15),
]
DESIGNS = {
    "options": Design(dataclasses.replace(SHAPES["pod3x2"], links=4, int4=1), _OPTIONS),
    "int8": Design(Config(), _INT8),
    "board": Design(cases.BOARD_CORE, _BOARD, is_board=True),
}
