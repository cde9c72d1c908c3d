"""Reads whatever can be estimated: a model, a program, a topology, a product or a collective."""

import dataclasses
import functools
import hashlib
import pickle
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

from tpugen.analysis.serving import Serving
from tpugen.analysis.topology import left_out, topology_graph
from tpugen.analysis.topology_file import read_topology
from tpugen.compiler.frontends import is_model
from tpugen.compiler.frontends.language.files import CONFIG, is_language_model
from tpugen.compiler.graph import operators as ops
from tpugen.compiler.graph.builder import matmul_graph
from tpugen.compiler.graph.ir import (
    MAX_SKETCHED_ELEMENTS,
    Graph,
    Node,
    Shapes,
    Tensor,
    check_size,
    check_structure,
    zeros,
)
from tpugen.compiler.image.reader import is_program, unpack
from tpugen.compiler.plan.allocation import SHARED, Deployment
from tpugen.language.schedule import PRESET
from tpugen.program import Calibration, read_graph
from tpugen.spec.config import KIB, MIB, PRESETS, Config, from_settings, unknown_name
from tpugen.spec.errors import InputError
from tpugen.spec.files import PathLike, read_bytes
from tpugen.spec.topology import Topology

MAX_BATCH = 1 << 16
_OF_LINKS = ("links", "dma_fifo_words")
Gemm = tuple[int, int, int] | tuple[int, int, int, str]  # M, K, N, and a format other than int8
Collective = tuple[str, int]  # such as "all_reduce", and its bytes on each chip
Source = PathLike | Gemm | Collective


@dataclass(frozen=True)
class Workload:
    """Describes a workload in a form that is small enough to send to another machine.

    It needs no file on that machine.
    """

    name: str
    digest: str  # of its content
    one_sample: Callable[[], Graph]
    batch: int
    config: Config | None = None  # that it was compiled for, if it is a program
    pod: Topology | None = None
    uses_links: bool = False
    notes: tuple[str, ...] = ()
    serving: Serving | None = None  # if it is a language model, whose graph has the whole batch

    @property
    def deployment(self) -> Deployment:
        return SHARED if self.serving else Deployment(paired=bool(self.pod and self.pod.paired))

    @property
    def graph(self) -> Graph:
        """Returns the graph of one chip's share of the work."""
        graph = self.one_sample()
        if self.serving:
            return graph
        share = 1 if self.uses_links else -(-self.batch // (self.pod.chips if self.pod else 1))
        batched = {
            name: dataclasses.replace(t, shape=(share * t.shape[0], *t.shape[1:]))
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


def collective_size(text: str) -> Collective:
    size = re.fullmatch(r"(\w+):(\d{1,12}) ?([KM]?)(?:i?B)?", text.strip(), re.IGNORECASE)
    if not size:
        raise InputError(f"--collective takes NAME:BYTES, such as all_reduce:256K, not {text!r}")
    return size[1].lower(), int(size[2]) * {"": 1, "K": KIB, "M": MIB}[size[3].upper()]


def is_collective(source: Source) -> TypeGuard[Collective]:
    return isinstance(source, tuple) and len(source) == 2


def is_language(source: Source) -> TypeGuard[PathLike]:
    return not isinstance(source, tuple) and is_language_model(source)


def usual_settings(sources: Sequence[Source], *, on_pod: bool) -> dict[str, Any]:
    """Returns the settings of a core that can run all these workloads."""
    if any(map(is_language, sources)):
        has_links = on_pod or any(map(is_collective, sources))
        return {"preset": PRESET} | {name: PRESETS["pod"][name] for name in _OF_LINKS if has_links}
    return {"preset": "pod"} if any(map(is_collective, sources)) else {}


def read_workload(
    source: Source,
    batch: int = 1,
    calibration: Calibration = None,
    shapes: Shapes | None = None,
    pod: str | None = None,
    context: int | None = None,
    weights: str | None = None,
) -> Workload:
    topology = None if pod is None else Topology.parse(pod)
    if not 1 <= batch <= MAX_BATCH:
        raise InputError(f"the batch must be from 1 to {MAX_BATCH:,}, not {batch}")
    if is_collective(source):
        workload = _collective(*source, topology)
    elif isinstance(source, tuple):
        name = " ".join(["gemm {}x{}x{}".format(*source), *source[3:]])
        workload = Workload(name, name, functools.partial(_gemm, *source), batch)
    elif is_language(source):
        workload = _language(source, Serving.read(source, weights, context, batch, topology))
    else:
        workload = _from_file(Path(source), batch, calibration, shapes)
    workload = dataclasses.replace(workload, pod=topology)
    check_structure(workload.graph, MAX_SKETCHED_ELEMENTS)
    return workload


def _collective(name: str, nbytes: int, pod: Topology | None) -> Workload:
    kinds = {kind.name.lower(): kind for kind in ops.Collective.__subclasses__()}
    if name.lower() not in kinds:
        raise unknown_name("collective", name, kinds)
    if pod is None:
        raise InputError(f"{name} needs a pod; give one, such as --pod 4x4")
    make = functools.partial(_collective_graph, kinds[name.lower()](str(pod)), pod, nbytes)
    title = f"{name} {nbytes}"
    return Workload(title, title, make, 1, Config.preset("pod"), uses_links=True)


def _language(source: PathLike, serving: Serving) -> Workload:
    path = Path(source).absolute()
    name = path.parent.name if path.name == CONFIG else path.name.removesuffix(".json")
    config = from_settings(usual_settings([source], on_pod=bool(serving.pod)))
    known = name, repr(serving), serving.graph, serving.sequences, config
    return Workload(*known, uses_links=bool(serving.pod), serving=serving)


def require_language(sources: Sequence[Source], context: int | None, weights: str | None) -> None:
    if (context, weights) != (None, None) and not any(map(is_language, sources)):
        raise InputError("a context and a format of weights are only for language models")


def _from_file(path: Path, batch: int, calibration: Calibration, shapes: Shapes | None) -> Workload:
    content, config, notes = read_bytes(path), None, tuple[str, ...]()
    if is_program(content):
        config = unpack(content, str(path)).config
    if config or is_model(content):
        # Calibration is done once, here, and is part of what the digest names.
        content = pickle.dumps(read_graph(content, str(path), calibration, shapes)[0])
        make: Callable[[], Graph] = functools.partial(pickle.loads, content)
    elif path.suffix.lower() in (".csv", ".tsv", ".txt"):
        layers = read_topology(content, str(path))
        make, notes = functools.partial(topology_graph, layers), left_out(layers)
    else:
        raise InputError(
            f"{path} is not a model, a tpugen program or a .csv file; "
            "give a .tflite, .onnx or .tpu file, a SCALE-Sim topology or a language model"
        )
    name = path.absolute().parent.name if path.stem == "model" else path.stem
    return Workload(name, hashlib.sha256(content).hexdigest(), make, batch, config, notes=notes)


def _gemm(m: int, k: int, n: int, format: str = "int8") -> Graph:
    types = {own.name.lower(): own.dtype for own in Config.preset("train").formats}
    if format not in types:
        raise unknown_name("format", format, types)
    check_size("b", (k, n), MAX_SKETCHED_ELEMENTS)
    data = zeros((k, n), types[format])
    return matmul_graph(m, Tensor("b", (k, n), data.dtype.name, data=data))


def _collective_graph(op: ops.Collective, pod: Topology, nbytes: int) -> Graph:
    """Builds the graph of one collective on fp32 values.

    `nbytes` is the size, on each chip, of the larger of its input and its output.
    """
    whole = (pod.chips, -(-nbytes // (4 * pod.chips)))
    check_size(op.name.lower(), whole)  # as the model follows each of its packets
    x = Tensor("x", whole[1:] if isinstance(op, ops.AllGather) else whole, "float32")
    y = Tensor(op.name.lower(), whole[1:] if isinstance(op, ops.ReduceScatter) else whole, x.dtype)
    node = Node(op, (x.name,), (y.name,))
    return Graph({x.name: x, y.name: y}, (node,), node.inputs, node.outputs)
