"""Collectives on RTL pods beside the cycle model, and the model's projections for large pods."""

import numpy as np

import tpugen
from tpugen.analysis.workloads import read_workload
from tpugen.compiler.program import compile_graph
from tpugen.runtime.pod import slowest
from tpugen.spec.config import KIB, MIB

MEASURED = [("all_reduce", 4 * KIB), ("all_reduce", 512 * KIB)]
MEASURED += [(name, 64 * KIB) for name in ("reduce_scatter", "all_gather", "all_to_all")]
PROJECTED = [("all_reduce", size) for size in (16 * KIB, 512 * KIB, 16 * MIB)]


def measure(pod: tpugen.Pod, collective: tuple[str, int]) -> tpugen.Counters:
    graph = read_workload(collective, pod=str(pod.topology)).graph
    return slowest(pod.execute(*compile_graph(graph, pod.config).binaries))


def bound(chips: int, nbytes: int, config: tpugen.Config) -> float:
    """Cycles in which one link carries what each chip sends in a ring all-reduce."""
    return 2 * (chips - 1) / chips * nbytes / config.link_bytes


def main() -> None:
    print("| Pod | Collective | KiB | Cycles (RTL) | Modelled | Off by | Of the bound |")
    for shape in ("2x2", "2x2x2", "4x4"):
        with tpugen.open_pod(shape) as pod:
            for name, size in MEASURED:
                cycles = measure(pod, (name, size)).cycles
                modelled = tpugen.estimate((name, size), pod=shape).cycles
                share = bound(pod.chips, size, pod.config) / (1 + (name != "all_reduce")) / cycles
                figures = f"{cycles:,} | {modelled:,} | {modelled / cycles - 1:+.1%} | {share:.1%}"
                print(f"| {shape} | {name} | {size // KIB:,} | {figures} |", flush=True)
    print("\n| Pod | Chips | KiB | Cycles (projected) | Of the bound |")
    for shape in ("16x16", "16x16x16"):
        for collective in PROJECTED:
            result = tpugen.estimate(collective, pod=shape)
            chips, size = np.prod([int(n) for n in shape.split("x")]), collective[1]
            share = bound(chips, size, result.config) / result.cycles
            print(f"| {shape} | {chips:,} | {size // KIB:,} | {result.cycles:,} | {share:.1%} |")


if __name__ == "__main__":
    main()
