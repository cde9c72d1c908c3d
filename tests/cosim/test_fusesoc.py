"""The FuseSoC core, as an integrator's own tools see it."""

import dataclasses
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import tpugen
from tests.common import CONFIGS, DIGITS, TRAIN, large
from tests.networks import LAYERS, Network, random_network
from tests.oracle import tflite_micro_tensors
from tpugen.program import compile_graph
from tpugen.runtime.selftest import small_network
from tpugen_cosim.fusesoc import write_fusesoc
from tpugen_cosim.fusesoc.known_answer import KnownAnswer
from tpugen_cosim.sources import without_first_values
from tpugen_cosim.toolchain import icarus_folder, verilator

pytestmark = pytest.mark.system

SMALL = CONFIGS["3x5"]


def icarus(folder, language="-g2012", top="tpugen_tb"):
    sources = sorted(path.name for path in folder.glob("*.v"))
    build = [icarus_folder() / "iverilog", language, "-s", top, *sources]
    subprocess.run(build, cwd=folder, check=True)
    run = [icarus_folder() / "vvp", "-n", "a.out"]
    return subprocess.run(run, cwd=folder, capture_output=True, text=True)


def assert_passes(run, cores=1):
    assert (run.returncode, run.stdout.count("PASS")) == (0, cores), run.stdout + run.stderr


def fusesoc(folder, *arguments):
    tools = verilator().environment
    tools["PATH"] = os.pathsep.join([str(icarus_folder()), tools["PATH"]])
    command = [sys.executable, "-m", "fusesoc.main", "--cores-root=.", "run", *arguments, "tpugen"]
    home = dict.fromkeys(("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"), str(folder))
    return subprocess.run(
        command, cwd=folder, env=os.environ | tools | home, capture_output=True, text=True
    )


def test_the_known_answer_is_tflite_micros(tmp_path):
    path = Network(1).conv().save(tmp_path)
    program = tpugen.compile(path, SMALL)
    test, image = KnownAnswer.of(program), program.stages[0].inputs[0]
    x = np.frombuffer(test.memory, np.int8, image.nbytes, test.binary.offsets[image.name])
    made = tflite_micro_tensors(path.read_bytes(), x.reshape(image.shape))
    assert test.expected == made[program.graph.outputs[0]].tobytes()


def test_the_built_in_network_runs_wholly_on_the_device_and_does_not_saturate():
    program = compile_graph(small_network(), SMALL)
    assert not program.host_ops and len(set(KnownAnswer.of(program).expected)) > 15


def test_fusesoc_simulates_and_lints_it(cli, tmp_path):
    assert cli("verilog", "--fusesoc", tmp_path)[0] == 0
    assert_passes(fusesoc(tmp_path, "--target=sim"))
    assert fusesoc(tmp_path, "--target=lint").returncode == 0
    assert "-period 13.333 [get_ports clk]" in (tmp_path / "tpugen.sdc").read_text()
    for language in ("-g2005", "-g2012"):
        assert_passes(icarus(tmp_path, language))


@pytest.mark.parametrize("config", ["cramped", large("8x8")])
def test_it_passes_in_verilator_from_random_first_values(config, tmp_path):
    write_fusesoc(tmp_path, CONFIGS[config])
    top = tmp_path / "tpugen_top.v"
    top.write_text(without_first_values(top.read_text()))
    assert_passes(fusesoc(tmp_path, "--target=sim", "--tool=verilator"))


@pytest.mark.parametrize(
    ("host", "config"),
    [
        ("axi", dataclasses.replace(CONFIGS["8x8"], bus_bits=32)),
        ("axi", dataclasses.replace(SMALL, bus_bits=128, shared_port=1)),
        *((host, SMALL) for host in ("wishbone", "pcie", "pcie:litepcie", "pcie:ultrascale")),
        *(large(host, TRAIN) for host in ("none", "axi", "wishbone", "pcie")),
    ],
)
def test_each_host_has_a_testbench(host, config, tmp_path):
    write_fusesoc(tmp_path, config, host)
    assert_passes(icarus(tmp_path))


def test_a_wrong_result_and_an_unknown_output_each_fail(tmp_path):
    write_fusesoc(tmp_path, SMALL)
    top = tmp_path / "tpugen_top.v"
    sound = top.read_text()
    for old, new, reason in (
        ("host_write_data = host_write_port_bus_data", "host_write_data = 0", "left 00 at byte"),
        ("irq = register_file_irq", "irq = 1'bx", "irq is unknown"),
        ("irq = register_file_irq", "irq = 1", "left"),
    ):
        top.write_text(sound.replace(old, new, 1))
        run = icarus(tmp_path)
        assert run.returncode == 1 and reason in run.stdout and "PASS" not in run.stdout


def test_two_cores_of_different_sizes_run_different_models_in_one_design(cli, tmp_path):
    assert cli("verilog", "--fusesoc", tmp_path, "--name", "left", "--array", "3x5")[0] == 0
    flags = ("--name", "right", "--model", DIGITS, "--host", "axi")
    assert cli("verilog", "--fusesoc", tmp_path, *flags)[0] == 0
    (tmp_path / "both.v").write_text(
        "module both; reg clk = 0; wire a, b; always #5 clk = !clk;\n"
        "left_check left(clk, a); right_check right(clk, b);\n"
        "initial begin wait (a && b); $finish; end endmodule\n"
    )
    assert_passes(icarus(tmp_path, top="both"), cores=2)
    for name in ("left", "right"):
        modules = re.findall(r"^module (\w+)", (tmp_path / f"{name}_top.v").read_text(), re.M)
        assert modules[0] == f"{name}_top" and all(x.startswith(f"{name}_") for x in modules)
    (tmp_path / "both.c").write_text(
        '#include "left.h"\n#include "right.h"\n'
        "typedef char differ[LEFT_ROWS == 3 && RIGHT_ROWS == 8 ? 1 : -1];\n"
    )
    subprocess.run(["cc", "-Werror", "-c", "both.c"], cwd=tmp_path, check=True)


def test_a_program_for_another_core_faults_with_its_own_cause(tmp_path):
    write_fusesoc(tmp_path, SMALL)
    (tmp_path / "tpugen_top.v").write_text(
        write_fusesoc(tmp_path / "other", CONFIGS["4x4"]).with_name("tpugen_top.v").read_text()
    )
    assert f"FAULT_CAUSE {tpugen.Cause.WRONG_CONFIGURATION.value}\n" in icarus(tmp_path).stdout


@pytest.mark.large
@pytest.mark.parametrize("config", ["8x8", "3x5", "cramped"])
def test_no_layer_lets_an_unknown_value_out(config, tmp_path):
    networks = [
        *(getattr(Network(n), kind)() for n, kind in enumerate(LAYERS)),
        *map(random_network, range(6)),
    ]
    for network in networks:
        write_fusesoc(tmp_path, CONFIGS[config], model=network.save(tmp_path))
        assert_passes(icarus(tmp_path))


@pytest.mark.large
@pytest.mark.parametrize("name", ["anomaly", "kws"])
def test_real_networks_as_systemverilog(name, models, tmp_path):
    write_fusesoc(tmp_path, model=models / name / "model.tflite")
    assert_passes(icarus(tmp_path))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), "say where to write"),
        (("--fusesoc", "core", "--name", "2x"), "'2x' is not one"),
        (("--fusesoc", "core", "--name", "a/../b"), "is not one"),
        (("--fusesoc", "core", "--host", "uart"), "no FuseSoC core"),
        (("--fusesoc", "core", "--model", "missing.tflite", "-o", "a.v"), "cannot read missing"),
        (("--fusesoc", "."), "tpugen.h was not written by tpugen"),
        (("-o", "a.v", "--model", DIGITS), "--model is for the testbench"),
        (("-o", "a.v", "--set", "bus_bits=48"), "bus_bits must be"),
    ],
)
def test_bad_requests_write_nothing(flags, cause, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tpugen.h").write_text("mine")
    status, _, err = cli("verilog", *flags)
    assert status == 2 and cause in err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("tpugen.h", "mine")]
