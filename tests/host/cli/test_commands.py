import json
import time
from pathlib import Path

import numpy as np
import pytest

from tests.common import DIGITS, SAMPLES
from tests.networks import Network


def test_compile_disassemble_and_run_a_program(cli):
    Path("tpu.toml").write_text("rows = 9\ncols = 9\n")
    hardware = ("--config", "tpu.toml", "--array", "3x3", "--set", "cols=5")
    status, out, _ = cli("compile", DIGITS, *hardware, "-o", "p.tpu", "--json")
    report = json.loads(out)
    assert (status, report["config"]["rows"], report["config"]["cols"]) == (0, 3, 5)

    status, out, _ = cli("disasm", "p.tpu")
    assert status == 0 and "; 'stem'" in out and "MATMUL" in out
    assert out.split()[-2:] == [str(report["instructions"] - 1), "HALT"]
    assert (
        len(json.loads(cli("disasm", "p.tpu", "--json")[1])["instructions"])
        == report["instructions"]
    )

    status, out, _ = cli("run", "p.tpu", "--input", SAMPLES, "--output", "y", "--check")
    assert status == 0 and "3x5" in out and "every layer equals" in out
    assert np.load("y").argmax(axis=1).tolist() == list(range(10))


def test_the_golden_device_claims_no_cycles(cli):
    report = json.loads(cli("run", DIGITS, "--input", SAMPLES, "--device", "golden", "--json")[1])
    assert (report["cycles"], report["utilization"], report["samples"]) == (None, None, 10)


def test_doctor_finds_the_tools(cli):
    status, out, _ = cli("doctor", "--json")
    assert status == 0 and json.loads(out)["found"]["devices"].endswith(
        "axi, board-sim, golden, pcie, rtl, serial"
    )


def test_doctor_reports_a_problem(cli, monkeypatch):
    monkeypatch.setenv("TPUGEN_CACHE", "a folder")
    status, out, _ = cli("doctor")
    assert status == 1 and "without spaces" in out


@pytest.fixture
def bad_files(cli, tmp_path):
    x = np.load(SAMPLES)
    for name, array in {"x": x, "float": x / 2, "flat": x[..., 0], "none": x[:0]}.items():
        np.save(name, array)
    np.save("objects", np.array([{}]))
    Path("cut.npy").write_bytes(SAMPLES.read_bytes()[:-1])
    Path("good.tflite").write_bytes(DIGITS.read_bytes())
    Path("cut.tflite").write_bytes(DIGITS.read_bytes()[:3000])
    Path("foreign.onnx").write_bytes(b"\x08\x07\x12\x07pytorch" * 9)
    Path("typo.toml").write_text("bufer_bytes = 4096")
    network = Network(0)
    network.node("TANH", [network.last], network.last.shape, network.last.quantization)
    network.save(tmp_path)
    cli("compile", DIGITS, "--array", "16x16", "-o", "16.tpu")
    Path("cut.tpu").write_bytes(Path("16.tpu").read_bytes()[:-9])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("compile cut.tflite -o out", "truncated or damaged"),
        ("compile foreign.onnx -o out", "neither a TFLite model"),
        ("compile absent.tflite -o out", "cannot read absent.tflite"),
        ("compile . -o out", "cannot read ."),
        ("compile model.tflite -o out", "TANH 't1'"),
        ("compile good.tflite -o no/folder", "cannot write no/folder"),
        ("disasm good.tflite", "not a tpugen program"),
        ("disasm cut.tpu", "checksum"),
        ("run cut.tpu --input x.npy --output out", "checksum"),
        ("run 16.tpu --array 8x8 --input x.npy --output out", "for 16x16 (buffer_bytes=131072"),
        ("run 16.tpu --input float.npy --output out", "dtype is float64, and the model takes int8"),
        (
            "run 16.tpu --input flat.npy --output out",
            "[10, 8, 8], and the model takes [1, 8, 8, 1]",
        ),
        ("run 16.tpu --input none.npy --output out", "shape is [0, 8, 8, 1]"),
        ("run 16.tpu --input cut.npy --output out", "not a whole .npy"),
        ("run 16.tpu --input objects.npy --output out", "not a whole .npy"),
        ("run 16.tpu --input typo.toml --output out", "not a whole .npy"),
        ("run 16.tpu --input x.npy --output .", "it is a folder"),
        ("run 16.tpu --input x.npy --output out --device gpu", "unknown device 'gpu'"),
        ("run 16.tpu --input x.npy --device golden --trace out", "needs --device rtl"),
        ("verilog --array 100000x100000 -o out", "from 1 to 256, not 100000"),
        ("verilog --array 8 -o out", "such as 8x8"),
        ("verilog --set rows -o out", "KEY=VALUE"),
        ("verilog --set lanes=9 -o out", "at most cols"),
        ("verilog --preset huge -o out", "unknown preset"),
        ("verilog --config typo.toml -o out", "did you mean 'buffer_bytes'"),
        ("verilog -o out --header out", "a file of its own"),
        ("verilog -o out --header no/folder", "cannot write no/folder"),
        ("verilog --host uart --array 16x16 -o out", "cols must be at most 8"),
        ("estimate", "give one workload"),
        ("estimate foreign.onnx", "not a TFLite model, a tpugen program or a .csv"),
        ("estimate cut.tflite --timeline out", "truncated or damaged"),
        ("estimate model.tflite --timeline out", "TANH 't1'"),
        ("estimate --gemm 4x4", "MxKxN"),
        ("estimate --gemm 4x0x4", "[0, 4]"),
        ("estimate --gemm 99999x99999x99999", "elements"),
        ("estimate good.tflite --batch 0", "batch must be"),
        ("estimate good.tflite --energy typo.toml", "unknown operation 'bufer_bytes'"),
        ("sweep -o out", "at least one workload"),
        ("sweep good.tflite absent.csv -o out", "cannot read absent.csv"),
        ("sweep good.tflite --arrays 4x4,8 -o out", "such as 8x8"),
        ("sweep good.tflite --vary lanes=a -o out", "whole numbers"),
        ("sweep good.tflite --vary lane=1 -o out", "did you mean 'lanes'"),
        ("sweep good.tflite --arrays 4x4 --vary rows=1,2 -o out", "not both"),
        ("sweep good.tflite -o x.npy", "x.npy"),
        ("run 16.tpu --input x.npy --device golden --timeline out", "needs --device rtl"),
        ("regress --seed -1", "0 or more"),
        ("run 16.tpu --input x.npy --output out --device serial:", "give serial:PORT"),
        ("run 16.tpu --input x.npy --output out --device serial:x@fast", "serial:PORT@BAUD"),
        ("run 16.tpu --input x.npy --output out --device golden:x", "unexpected keyword"),
        ("run 16.tpu --input x.npy --output out --device board-sim", "cols must be at most 8"),
        ("synth --board ulx3s-85 -o out", "did you mean 'ulx3s-85f'"),
        ("synth --board ulx3s-85f --array 16x16 -o out", "320 DSPs, and the chip has 156; 8x8"),
        ("synth --board ulx3s-25f --array 8x8 -o out", "72 DSPs, and the chip has 28; 4x4"),
        ("synth --board ulx3s-25f --set buffer_bytes=131072 -o out", "block RAMs"),
        ("synth --board ulx3s-85f --baud 4000000 -o out", "baud must be from"),
        ("synth --board ulx3s-85f --seed -1 -o out", "the seed must be"),
    ],
)
def test_bad_input_exits_with_2_at_once_and_writes_nothing(command, cause, cli, bad_files):
    before, start = set(Path().iterdir()), time.process_time()
    status, out, err = cli(*command.split())
    assert (status, out) == (2, "")
    assert cause in err and err.count("\n") == 1
    assert set(Path().iterdir()) == before and time.process_time() - start < 3
