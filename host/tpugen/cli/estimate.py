"""Model a workload's cycles, traffic and energy, layer by layer."""

import argparse

import tpugen
from tpugen.analysis.serving import TokenFigures
from tpugen.analysis.workloads import usual_settings
from tpugen.cli import flags
from tpugen.cli.report import Report, aligned, shortened, table
from tpugen.physical.energy import Energy
from tpugen.spec.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_workloads(parser)
    flags.add_hardware(parser)
    parser.add_argument("--pod", metavar="4x4", help="chips that share the work")
    parser.add_argument("--timeline", metavar="FILE.json", help="write a Chrome trace")


def execute(arguments: argparse.Namespace) -> Report:
    if len(sources := flags.workloads(arguments)) != 1:
        raise InputError(
            "give one workload: a file, --gemm or --collective; `tpugen sweep` takes several"
        )
    result = tpugen.estimate(
        sources[0],
        flags.config(arguments, usual_settings(sources, on_pod=bool(arguments.pod))),
        batch=arguments.batch,
        pod=arguments.pod,
        context=arguments.context,
        weights=arguments.weights,
        energy=arguments.energy,
        **flags.model_options(arguments),
        timeline=arguments.timeline,
    )
    parts = (_layers(result), _energy(result.energy), _summary(result))
    return Report("\n\n".join(parts), result.as_json())


def _layers(result: tpugen.Estimate) -> str:
    head = (
        "Layer",
        "Type",
        "Result",
        "Limited by",
        "Cycles",
        "Utilisation",
        "Weight bytes",
        "Host bytes",
    )
    rows = [
        (
            shortened(work.name),
            shortened(work.kind, 20),
            "×".join(map(str, work.shape)),
            work.limiter,
            f"{work.cycles:,}",
            f"{work.utilization:.1%}",
            f"{work.counters.weight_bytes:,}",
            f"{work.counters.host_read_bytes + work.counters.host_write_bytes:,}",
        )
        for work in result.layers
    ]
    return table([head, *rows], text_columns=4)


def _energy(energy: Energy) -> str:
    parts = {name: (energy.tpu[name], energy.simt[name]) for name in energy.tpu if energy.tpu[name]}
    parts["total"] = (energy.total, sum(energy.simt.values()))
    rows = [(name, f"{tpu:,.3f}", f"{simt:,.3f}") for name, (tpu, simt) in parts.items()]
    return table([("Energy, µJ", "TPU", "SIMT core"), *rows], text_columns=1)


def _tokens(figures: TokenFigures) -> list[tuple[str, str]]:
    turn = f"at a batch of {figures.ridge_batch or 0:,}"
    return [
        ("prefill", f"{figures.prefill_cycles:,} cycles, for a context of {figures.context:,}"),
        ("first token", f"{figures.first_token_ms:,.1f} ms"),
        ("tokens a second", f"{figures.tokens_per_second:,.2f}, with {figures.weights} weights"),
        ("memory needs", f"{figures.memory_cycles:,} cycles, for a step's weights and caches"),
        ("roofline turns", turn if figures.ridge_batch else "at no batch, as the caches grow too"),
    ]


def _summary(result: tpugen.Estimate) -> str:
    config, area = result.config, result.area
    pod = [
        ("pod", f"{result.pod}; the figures are one chip's"),
        (
            "links",
            f"{result.counters.sent_bytes:,} bytes sent, {result.link_utilization:.1%} of one link",
        ),
    ]
    return aligned(
        [
            ("modelled on", f"{config} at {config.clock_mhz} MHz"),
            ("cycles", f"{result.cycles:,} for a batch of {result.batch:,}"),
            ("latency", f"{result.latency_us:,.1f} µs"),
            ("MACs", f"{result.macs:,}"),
            ("utilisation", f"{result.utilization:.1%}"),
            ("TOPS", f"{result.tops:.3g}, of a peak of {config.peak_tops:.3g}"),
            ("intensity", f"{result.intensity:,.1f} MACs a weight byte; ridge {config.ridge:,.0f}"),
            ("area", f"{area.mm2:.2f} mm² at 45 nm"),
            ("on an ECP5", f"{area.luts:,} LUTs, {area.dsps:,} DSPs, {area.brams:,} block RAMs"),
            *(pod if result.pod else []),
            *(_tokens(result.language) if result.language else []),
            ("limited by", result.limiter),
            ("on the host", ", ".join(result.host_ops) or "nothing"),
            *(("note", note) for note in result.notes),
        ]
    )
