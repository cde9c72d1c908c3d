"""The flags that `estimate` and `sweep` share."""

import argparse

from tpugen.analysis.workloads import Source, collective_size, gemm_shape
from tpugen.cli import model


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "workloads",
        metavar="WORKLOAD",
        nargs="*",
        help="a .tflite or .onnx model, a program or a SCALE-Sim topology .csv",
    )
    parser.add_argument(
        "--gemm",
        metavar="MxKxN",
        action="append",
        default=[],
        help="as a workload, int8 M×K times K×N, giving int32; add :bf16, :e4m3 or :e5m2",
    )
    parser.add_argument(
        "--collective",
        metavar="NAME:BYTES",
        action="append",
        default=[],
        help="as a workload on a pod: all_reduce, reduce_scatter, all_gather or all_to_all",
    )
    parser.add_argument("--batch", metavar="N", type=int, default=1, help="(default: 1)")
    model.add_flags(parser)
    parser.add_argument("--energy", metavar="FILE.toml", help="picojoules for each operation")


def chosen(arguments: argparse.Namespace) -> list[Source]:
    return [
        *arguments.workloads,
        *map(gemm_shape, arguments.gemm),
        *map(collective_size, arguments.collective),
    ]
