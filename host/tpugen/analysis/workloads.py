"""What can be estimated: a model, a program, a SCALE-Sim topology or a matrix product."""

import dataclasses
import functools
import hashlib
import pickle
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tpugen.analysis.topology import topology_graph
from tpugen.analysis.topology_file import read_topology
from tpugen.compiler import program_file
from tpugen.compiler.frontends import is_model
from tpugen.compiler.graph import Graph, Shapes, Tensor, check_size, check_structure, matmul_graph
from tpugen.compiler.program import Calibration, read_graph
from tpugen.spec.config import Config, unknown_name
from tpugen.spec.errors import InputError
from tpugen.spec.files import PathLike, read_bytes

MAX_BATCH = 1 << 16
Gemm = tuple[int, int, int] | tuple[int, int, int, str]  # M, K, N, and a format other than int8
Source = PathLike | Gemm


@dataclass(frozen=True)
class Workload:
    """It is small enough to send to another machine, and needs no file there."""

    name: str
    digest: str  # of its content
    one_sample: Callable[[], Graph]
    batch: int
    config: Config | None = None  # that it was compiled for, if it is a program

    @property
    def graph(self) -> Graph:
        graph = self.one_sample()
        batched = {
            name: dataclasses.replace(t, shape=(self.batch * t.shape[0], *t.shape[1:]))
            for name, t in graph.tensors.items()
            if t.data is None and t.shape
        }
        return dataclasses.replace(graph, tensors={**graph.tensors, **batched})


def gemm_shape(text: str) -> Gemm:
    shape = re.fullmatch(r"(\d{1,9})[xX×](\d{1,9})[xX×](\d{1,9})(?::(\w+))?", text.strip())
    if not shape:
        raise InputError(f"--gemm takes MxKxN, such as 64x512x256 or 64x512x256:bf16, not {text!r}")
    m, k, n = map(int, shape.groups()[:3])
    return (m, k, n, shape[4].lower()) if shape[4] else (m, k, n)


def read_workload(
    source: Source, batch: int = 1, calibration: Calibration = None, shapes: Shapes | None = None
) -> Workload:
    if not 1 <= batch <= MAX_BATCH:
        raise InputError(f"the batch must be from 1 to {MAX_BATCH:,}, not {batch}")
    if isinstance(source, tuple):
        name = " ".join(["gemm {}x{}x{}".format(*source), *source[3:]])
        workload = Workload(name, name, functools.partial(_gemm, *source), batch)
    else:
        workload = _from_file(Path(source), batch, calibration, shapes)
    check_structure(workload.graph)
    return workload


def _from_file(path: Path, batch: int, calibration: Calibration, shapes: Shapes | None) -> Workload:
    content, config = read_bytes(path), None
    if program_file.is_program(content):
        config = program_file.unpack(content, str(path)).config
    if config or is_model(content):
        # Calibration is done once, here, and is part of what the digest names.
        content = pickle.dumps(read_graph(content, str(path), calibration, shapes)[0])
        make: Callable[[], Graph] = functools.partial(pickle.loads, content)
    elif path.suffix.lower() in (".csv", ".tsv", ".txt"):
        make = functools.partial(topology_graph, read_topology(content, str(path)))
    else:
        raise InputError(
            f"{path} is not a model, a tpugen program or a .csv file; "
            "give a .tflite, .onnx or .tpu file, or a SCALE-Sim topology"
        )
    name = path.absolute().parent.name if path.stem == "model" else path.stem
    return Workload(name, hashlib.sha256(content).hexdigest(), make, batch, config)


def _gemm(m: int, k: int, n: int, format: str = "int8") -> Graph:
    types = {own.name.lower(): own.dtype for own in Config.preset("train").formats}
    if format not in types:
        raise unknown_name("format", format, types)
    check_size("b", (k, n))
    data = np.broadcast_to(np.zeros((), types[format]), (k, n))
    return matmul_graph(m, Tensor("b", (k, n), data.dtype.name, data=data))
