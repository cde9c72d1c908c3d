"""Collectives on RTL pods beside the cycle model, and the model's projections for large pods."""

import itertools

import tpugen
from tpugen.analysis.workloads import read_workload
from tpugen.program import compile_graph
from tpugen.runtime.runner import slowest
from tpugen.spec.config import KIB, MIB
from tpugen.spec.topology import Topology

OTHERS = [(name, 64 * KIB) for name in ("reduce_scatter", "all_gather", "all_to_all")]
MEASURED = {
    "8": [("all_reduce", 256 * KIB), OTHERS[-1]],
    "2x2": [("all_reduce", 256 * KIB)],
    "2x2x2": [("all_reduce", 256 * KIB), *OTHERS],
    "4x4": [*(("all_reduce", size) for size in (4 * KIB, 256 * KIB, MIB)), *OTHERS],
}
LARGE_PODS = ("16x16", "16x16x16")
PROJECTED = [("all_reduce", size) for size in (16 * KIB, 256 * KIB, 4 * MIB)]


def measure(pod: tpugen.Pod, collective: tuple[str, int]) -> tpugen.Counters:
    graph = read_workload(collective, pod=str(pod.topology)).graph
    return slowest(pod.execute(*compile_graph(graph, pod.config).binaries))


def bound(shape: str, collective: tuple[str, int], config: tpugen.Config) -> float:
    """Cycles in which all its links together carry what each chip must send."""
    pod, (name, nbytes) = Topology.parse(shape), collective
    sent = (1 + (name == "all_reduce")) * (pod.chips - 1) / pod.chips * nbytes
    return sent / (2 * len(pod.axes) * config.link_bytes)


def projection(shape: str, collective: tuple[str, int]) -> str:
    result, chips = tpugen.estimate(collective, pod=shape), Topology.parse(shape).chips
    share = bound(shape, collective, result.config) / result.cycles
    return f"| {shape} | {chips:,} | {collective[1] // KIB:,} | {result.cycles:,} | {share:.1%} |"


def main() -> None:
    print("| Pod | Collective | KiB | Cycles (RTL) | Modelled | Off by | Of the bound |")
    for shape, collectives in MEASURED.items():
        with tpugen.open_pod(shape) as pod:
            for name, size in collectives:
                cycles = measure(pod, (name, size)).cycles
                modelled = tpugen.estimate((name, size), pod=shape).cycles
                share = bound(shape, (name, size), pod.config) / cycles
                figures = f"{cycles:,} | {modelled:,} | {modelled / cycles - 1:+.1%} | {share:.1%}"
                print(f"| {shape} | {name} | {size // KIB:,} | {figures} |", flush=True)
    print("\n| Pod | Chips | KiB | Cycles (projected) | Of the bound |")
    for shape, collective in itertools.product(LARGE_PODS, PROJECTED):
        print(projection(shape, collective), flush=True)


if __name__ == "__main__":
    main()
