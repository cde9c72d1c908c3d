"""Cycles of whole models on the `edge` preset, beside Vela's. Each is checked as it runs.

python -m benchmarks.sequences FOLDER [NAME ...]. The folder has convert.py's large models.
"""

import sys
import tempfile
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

import tpugen
from benchmarks.models import MODELS, model_file
from benchmarks.vela import Ethos
from tpugen.compiler.frontends.tflite.reader import nibbles
from tpugen.runtime.random_inputs import random_inputs

PEER = Ethos("U55", 64, 8)
PUBLISHED = {
    "hey_jarvis": "Resource variables",
    "dtln": "LSTM, a step at a time",
    "micro_speech_lstm": "LSTM, 49 steps",
    "keyword_scrambled": "SVDF",
}
CONVERTED = {
    "cnn_16x8": "16×8",
    "int4": "int4 weights",
    "encoder": "Attention and norms",
    "mobilenet_v3": "Squeeze and excite",
    "efficientnet_b0": "Squeeze and excite",
}


def with_int8_weights(path: Path) -> bytes:
    """The same values. Vela crashes on an int4 tensor, and compresses these by itself."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    for tensor in model.subgraphs[0].tensors:
        if tensor.type == schema.TensorType.INT4:
            buffer = model.buffers[tensor.buffer]
            values = nibbles(buffer.data.tobytes())[: np.prod(tensor.shape)]
            tensor.type, buffer.data = schema.TensorType.INT8, values.view(np.uint8)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def row(tpu: tpugen.Tpu, name: str, kind: str, path: Path) -> str:
    program = tpugen.compile(path, tpu.config)
    inputs = [program.graph.tensors[name] for name in program.graph.given]
    result = tpugen.check(tpu, program, random_inputs(program.graph, inputs))
    if program.host_ops or not result.references[-1].detail.endswith("equal TFLite Micro's"):
        sys.exit(f"{name} leaves the host {program.host_ops}; {result.references}")
    with tempfile.TemporaryDirectory() as folder:
        if name == "int4":
            (path := Path(folder, path.name)).write_bytes(with_int8_weights(program.sources[0]))
        cycles, on_cpu = PEER.share(path)
    theirs = f"{cycles:,}" + f", with {on_cpu} operators on the CPU" * bool(on_cpu)
    return f"| {name} | {kind} | {result.counters.cycles:,} | {theirs} |"


def main() -> None:
    kinds = PUBLISHED | CONVERTED | dict.fromkeys(MODELS, "MLPerf Tiny")
    kinds = {name: kinds[name] for name in sys.argv[2:] or kinds}
    print(f"| Model | Kind | tpugen (RTL) | {PEER} |")
    with tpugen.open("rtl", tpugen.Config.preset("edge")) as tpu:
        for name, kind in kinds.items():
            path = Path(sys.argv[1], f"{name}.tflite") if name in CONVERTED else model_file(name)
            print(row(tpu, name, kind, path), flush=True)


if __name__ == "__main__":
    main()
