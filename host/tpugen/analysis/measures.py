"""Defines the jobs of a sweep. Each can run on another machine, and gives plain JSON."""

import dataclasses
import functools
import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from tpugen.analysis.estimate import model
from tpugen.analysis.workloads import Workload
from tpugen.compiler.plan.allocation import PORTABLE, SHARED
from tpugen.jobs.job import Figures, Job, code_digest
from tpugen.physical.energy import read_table
from tpugen.program import compile_graph
from tpugen.runtime.pods import open_pod
from tpugen.runtime.runner import slowest
from tpugen.runtime.tpu import open as open_tpu
from tpugen.spec.config import Config
from tpugen.spec.registers import Counters


def _name(argument: object) -> object:
    if isinstance(argument, Workload):
        return argument.digest, argument.batch, argument.pod
    return hashlib.sha256(argument).digest() if isinstance(argument, bytes) else argument


def job(measure: Callable[..., Figures], *arguments: Workload | Config | str | bytes) -> Job:
    key = hashlib.sha256(repr([code_digest(), *map(_name, arguments)]).encode()).hexdigest()[:24]
    return Job(f"{measure.__name__}-{key}", functools.partial(measure, *arguments))


def modelled(workload: Workload, config: Config) -> Figures:
    result = model(workload, config, read_table())[0]
    figures, names = result.as_json(), ("macs", "counters", "limiter", "layers", "host_ops")
    own = {"cost": dataclasses.asdict(result.cost)}
    own |= {"language": dataclasses.asdict(result.language)} if result.language else {}
    return {name: figures[name] for name in names} | own


def simulated(workload: Workload, config: Config) -> Figures:
    deployment = SHARED if workload.serving else PORTABLE
    binaries = compile_graph(workload.graph, config, deployment=deployment).binaries
    if workload.uses_links:
        with open_pod(str(workload.pod), "rtl", config) as pod:
            return dataclasses.asdict(slowest(pod.execute(*binaries)))
    with open_tpu("rtl", config) as tpu:
        runs = range(2 if config.cmem_bytes else 1)  # the first fills CMEM
        last = ([tpu.solo.execute(binary) for _ in runs][-1] for binary in binaries)
        return dataclasses.asdict(sum(last, Counters()))


def mapped(config: Config) -> Figures:
    from tpugen_cosim.sources import core_verilog
    from tpugen_synth import mapping

    return dataclasses.asdict(mapping.mapped(core_verilog(config).read_text()))


def in_standard_cells(config: Config, liberty: bytes) -> Figures:
    from tpugen_cosim.sources import core_verilog
    from tpugen_cosim.toolchain import run_yosys
    from tpugen_synth import mapping

    def native(arguments: list[str], folder: Path) -> None:
        run_yosys("yosys", *arguments, cwd=folder)

    verilog = core_verilog(config).read_text()
    return dataclasses.asdict(mapping.in_standard_cells(verilog, liberty, native))


def routed(config: Config, board: str) -> Figures:
    from tpugen_synth import synthesize

    with tempfile.TemporaryDirectory() as folder:
        report = synthesize(board, folder, config)
    used = {f"board_{name}": count for name, count in vars(report.used).items()}
    meets_clock = None if report.script else report.bitstream is not None
    return used | {"fmax_mhz": report.fmax_mhz, "meets_clock": meets_clock}
