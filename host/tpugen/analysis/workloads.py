"""What can be estimated: a model, a program, a SCALE-Sim topology or a matrix product."""

import dataclasses
import functools
import hashlib
import pickle
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tpugen.analysis.topology import topology_graph, zeros
from tpugen.analysis.topology_file import read_topology
from tpugen.compiler import program_file
from tpugen.compiler.frontends import is_model
from tpugen.compiler.graph import Graph, check_structure, matmul_graph
from tpugen.compiler.program import Calibration, read_graph
from tpugen.spec.config import Config
from tpugen.spec.errors import InputError
from tpugen.spec.files import PathLike, read_bytes

MAX_BATCH = 1 << 16
Source = PathLike | tuple[int, int, int]  # a file, or M, K and N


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


def gemm_shape(text: str) -> tuple[int, int, int]:
    shape = re.fullmatch(r"(\d{1,9})[xX×](\d{1,9})[xX×](\d{1,9})", text.strip())
    if not shape:
        raise InputError(f"--gemm takes MxKxN, such as 64x512x256, not {text!r}")
    return int(shape[1]), int(shape[2]), int(shape[3])


def read_workload(source: Source, batch: int = 1, calibration: Calibration = None) -> Workload:
    if not 1 <= batch <= MAX_BATCH:
        raise InputError(f"the batch must be from 1 to {MAX_BATCH:,}, not {batch}")
    if isinstance(source, tuple):
        name = "gemm {}x{}x{}".format(*source)
        workload = Workload(name, name, functools.partial(_gemm, *source), batch)
    else:
        workload = _from_file(Path(source), batch, calibration)
    check_structure(workload.graph)
    return workload


def _from_file(path: Path, batch: int, calibration: Calibration) -> Workload:
    content, config = read_bytes(path), None
    if program_file.is_program(content):
        config = program_file.unpack(content, str(path)).config
    if config or is_model(content):
        # Calibration is done once, here, and is part of what the digest names.
        content = pickle.dumps(read_graph(content, str(path), calibration)[0])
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


def _gemm(m: int, k: int, n: int) -> Graph:
    return matmul_graph(m, zeros("b", (k, n)))
