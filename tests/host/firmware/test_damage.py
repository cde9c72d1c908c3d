import dataclasses
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tpugen
from tests.common import DIGITS, TRAIN, large
from tests.host.firmware.system import STRICTLY, write_runtime
from tests.tflite_models import Model
from tpugen.compiler.graph.ir import Quantization
from tpugen.firmware.support import image_of

SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")


def with_every_kernel():
    m = Model(1, "float32")
    x = m.op("QUANTIZE", m.input((2, 6)), dtype="int8", way=m.way(dtype="int8"))
    x = m.op(
        "FULLY_CONNECTED",
        x,
        m.constant(m.values((5, 6), "int8"), dataclasses.replace(x.quantization, zero_points=(0,))),
    )
    x = m.op("SOFTMAX", x, way=Quantization((1 / 256,), (-128,)), beta=1.0)
    x = m.op("SOFTMAX", m.op("DEQUANTIZE", x, dtype="float32"), beta=1.0)
    m.op("ARG_MAX", m.op("RESHAPE", x, [5, 2]), [0], dtype="int32", output_type=2)
    return m


@pytest.mark.parametrize("count", [3000, large(100_002)])
def test_each_damaged_image_is_run_or_refused_with_no_fault_in_memory(count, tmp_path):
    step = tpugen.jax.jit(lambda total, x: (total + x, x * 2), "golden", TRAIN, donate_argnums=0)
    programs = [
        tpugen.compile(DIGITS),
        with_every_kernel().compiled(tmp_path),
        step.compile(*np.ones((2, 3), "f")),
    ]
    for number, program in enumerate(programs):
        (tmp_path / str(number)).write_bytes(image_of(program))
    sources = [*write_runtime(tmp_path), Path(__file__).with_name("fuzz.c")]
    subprocess.run(["cc", *STRICTLY, *SANITIZERS, "-O1", "-I.", *sources], cwd=tmp_path, check=True)
    printed = subprocess.check_output(
        ["./a.out", str(count), "0", "1", "2"], cwd=tmp_path, text=True
    )
    counts = {name: int(n) for name, n in map(str.split, printed.splitlines())}
    assert sum(counts.values()) == count
    assert min(counts["TPU_OK"], counts["TPU_OUT_OF_BOUNDS"]) > count // 10
    assert all(counts[f"TPU_{x}"] for x in ("DAMAGED", "WRONG_CORE", "UNSUPPORTED", "NOT_AN_IMAGE"))
