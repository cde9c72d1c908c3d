"""examples/reader, in C, finds in a file what the compiler put in the program."""

import subprocess

import numpy as np
import pytest

import tpugen
from tests.common import CONFIGS, DIGITS, ROOT
from tests.host.compiler.test_program_file import OUT_OF_BOUNDS, STORED, out_of_bounds
from tests.host.firmware.system import STRICTLY, write_runtime
from tpugen.compiler.image.reader import Image
from tpugen.firmware.support import RUNTIME
from tpugen.spec import registers


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    write_runtime(folder)
    sources = ("tpu_image.c", ROOT / "examples/reader/list.c")
    subprocess.run(["cc", *STRICTLY, "-I.", *sources, "-o", "list"], cwd=folder, check=True)

    def run(content):
        ended = subprocess.run(folder / "list", input=content, capture_output=True, check=False)
        lines = ended.stdout.decode().splitlines()
        assert ended.returncode == (0 if lines[0] == "sound" else 2)
        return lines

    return run


def file_of(program, folder):
    program.save(folder / "p.tpu")
    return (folder / "p.tpu").read_bytes()


def test_the_reader_is_short():
    reader = [path for path in RUNTIME if path.stem == "tpu_image"]
    assert 0 < sum(len(path.read_text().splitlines()) for path in reader) <= 200


@pytest.mark.parametrize("config", [CONFIGS["8x8"], CONFIGS["3x5"]], ids=["8 columns", "5 columns"])
def test_it_finds_all_that_a_run_needs_without_the_graph(config, listed, tmp_path):
    program = tpugen.compile(DIGITS, config)
    content, (binary,), tensors = (
        file_of(program, tmp_path),
        program.binaries,
        program.graph.tensors,
    )
    lines = listed(content[: Image(content).header["image_bytes"]])
    (x,), (y,), (logits,) = (
        program.graph.inputs,
        program.graph.outputs,
        program.graph.nodes[-1].inputs,
    )

    def tensor(name, role):
        way, shape = tensors[name].quantization, "".join(f"{n}," for n in tensors[name].shape)
        scale = f"scale={way.scales[0]:.9g} zero_point={way.zero_points[0]}"
        return f"tensor {name} type=2 role={role} partner={name} shape={shape} {scale} data="

    rows = np.frombuffer(binary.weights, np.uint8).reshape(-1, config.cols)
    weights = np.pad(rows, [(0, 0), (0, 8 - config.cols)]).tobytes()
    assert f"setting cols={config.cols} register={registers.CONFIG['cols'].offset}" in lines
    assert f"setting clock_mhz={config.clock_mhz} register=0" in lines
    *found, softmax = (line for line in lines if not line.startswith("setting"))
    assert found == [
        *("sound", tensor(x, 1), tensor(y, 2), tensor(logits, 0)),
        f"stage code_offset={binary.code_offset} code={binary.code.hex()} "
        f"constants={binary.constants.hex()} weights={weights.hex()}",
        f"  takes {x} window+{binary.offsets[x]}",
        f"  gives {logits} window+{binary.offsets[logits]}",
        "stage code_offset=0 code= constants= weights=",
        *(f"  takes {logits} host+0", f"  gives {y} host+0"),
    ]
    assert softmax.startswith(f"  operator SOFTMAX in={logits} out={y} ") and " beta=1" in softmax
    assert content.index(weights) % 4096 == content.index(binary.code) % 64 == 0


def test_it_finds_state_and_tables(listed, tmp_path):
    table, config = np.float32([[1, 2], [3, 4]]), tpugen.Config.preset("train", cols=5)
    step = tpugen.jax.jit(lambda t, i: t.at[i].add(1), "golden", config, donate_argnums=0)
    program = step.compile(table, 0)
    lines, first_row = listed(file_of(program, tmp_path)), program.binaries[0].tables["t"] // 5
    assert {
        f"tensor t type=11 role=5 partner=result shape=2,2, data={table.tobytes().hex()}",
        "tensor result type=11 role=6 partner=t shape=2,2, data=",
        *(f"  {side} weights+{8 * first_row}" for side in ("takes t", "gives result")),
    } <= set(lines)


def test_it_refuses_what_is_not_a_sound_image(listed, tmp_path):
    content = file_of(tpugen.compile(DIGITS), tmp_path)
    end = int(Image(content).header["image_bytes"])
    assert listed(DIGITS.read_bytes()) == listed(content[:50]) == ["not an image"]
    assert listed(STORED.read_bytes()) == ["of another format"]
    assert listed(content[: end - 1]) == ["damaged"]
    for place in (*range(44, end, 397), end - 1):
        flipped = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
        assert listed(flipped) == ["damaged"]
    for case in OUT_OF_BOUNDS:
        assert listed(out_of_bounds(content, case)) == ["out of bounds"], case
