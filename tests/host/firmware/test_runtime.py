import ctypes
import dataclasses

import numpy as np
import pytest

import tpugen
from tests.common import CONFIGS, DIGITS, ROOT, SAMPLES, TRAIN
from tests.host.compiler.test_program_file import STORED
from tests.host.firmware.system import Model, System, from_c, library, named
from tests.networks import random_network
from tpugen.firmware.support import arena_bytes, image_of
from tpugen.spec import isa, registers
from tpugen.spec.encoding import assemble

X = np.load(SAMPLES)


@pytest.fixture(scope="module")
def digits():
    return tpugen.compile(DIGITS)


def opened(config=None, **options):
    system = System(config, **options)
    assert system.open() == "TPU_OK"
    return system


def with_code(program, *instructions):
    stage, *rest = program.stages
    binary = dataclasses.replace(stage.binary, code=assemble(instructions, program.config))
    return dataclasses.replace(program, stages=(dataclasses.replace(stage, binary=binary), *rest))


@pytest.mark.parametrize("takes_interrupt", [False, True])
def test_several_models_take_turns_and_equal_tflite_micro(takes_interrupt, oracle, tmp_path):
    system, models = opened(CONFIGS["3x5"], takes_interrupt=takes_interrupt), []
    for network in map(random_network, range(4)):
        path = network.save(tmp_path)
        models.append(
            (network, path.read_bytes(), Model(system, tpugen.compile(path, system.config)))
        )
    for network, content, model in models * 2:
        x = network.sample()
        np.testing.assert_array_equal(model.run(x)[0], oracle(content, x)[network.last.name])
    assert (system.interrupts >= 8) == takes_interrupt and not system.core.wait_for_interrupt()


def test_python_counts_the_arena_as_c_does(digits):
    model = Model(system := opened(), digits)
    assert library().tpu_arena_bytes(ctypes.c_void_p(model.at)) == arena_bytes(model.image)
    assert Model(system, digits, short=1).status == "TPU_ARENA_TOO_SMALL"
    assert library().tpu_input(model.state, 1) is library().tpu_output(model.state, 1) is None


def test_state_goes_on_from_run_to_run_until_it_is_reset():
    step = tpugen.jax.jit(
        lambda total, x: (total + x, total * x), "golden", TRAIN, donate_argnums=0
    )
    first, x = np.float32([1, 2, 3]), np.float32([2, 2, 4])
    model = Model(opened(TRAIN), step.compile(first, x))
    assert library().tpu_arena_bytes(ctypes.c_void_p(model.at)) == arena_bytes(model.image)
    for _ in range(2):
        for steps in range(3):
            np.testing.assert_array_equal(model.run(x)[0], (first + steps * x) * x)
        library().tpu_reset_state(model.state)


def test_a_failed_run_unloads_a_model_with_state():
    program = tpugen.compile(ROOT / "tests/converted/streaming.tflite")
    model = Model(opened(), with_code(program, isa.ReadHost(host=1 << 30), isa.Halt()))
    assert [model.run(), model.run()] == ["TPU_FAULT", "TPU_NOT_LOADED"]


def test_a_constant_table_is_read_from_a_copy_of_the_weights():
    table, ids = np.arange(40, dtype=np.float32).reshape(10, 4), np.int32([7, 0, 3])
    lookup = tpugen.jax.jit(
        lambda ids: pytest.importorskip("jax.numpy").asarray(table)[ids], "golden", TRAIN
    )
    np.testing.assert_array_equal(from_c(lookup.compile(ids), ids)[0], table[ids])


def test_it_opens_only_a_core_of_its_own_version():
    for register, status in (
        (registers.ID, "TPU_NO_CORE"),
        (registers.ISA_VERSION, "TPU_WRONG_VERSION"),
        (registers.BUSY, "TPU_BUSY"),
    ):
        system = System()
        system.shown[register.offset] = 1
        assert system.open() == status


def test_each_bad_image_has_its_own_error(digits):
    system, content = opened(), image_of(digits)
    flipped = content[:5000] + bytes([content[5000] ^ 1]) + content[5001:]
    for options, status in (
        ({"content": DIGITS.read_bytes()}, "TPU_NOT_AN_IMAGE"),
        ({"content": STORED.read_bytes()}, "TPU_OTHER_FORMAT"),
        ({"content": content[:-1]}, "TPU_DAMAGED"),
        ({"content": flipped}, "TPU_DAMAGED"),
        ({"content": image_of(tpugen.compile(DIGITS, CONFIGS["4x4"]))}, "TPU_WRONG_CORE"),
        ({"kernels": False}, "TPU_UNSUPPORTED"),
        *(({"skew": skew}, "TPU_MISALIGNED") for skew in ((4, 0), (8, 0), (0, 64))),
    ):
        model = Model(system, digits, **options)
        assert (model.status, model.run()) == (status, "TPU_NOT_LOADED"), options


def test_an_image_of_another_instruction_set_is_refused(digits, monkeypatch):
    system = opened()
    monkeypatch.setattr(isa, "VERSION", isa.VERSION - 1)
    content = image_of(digits)
    monkeypatch.undo()
    assert Model(system, digits, content=content).status == "TPU_WRONG_VERSION"


def test_a_fault_gives_its_cause_and_the_next_run_is_right(digits):
    system = opened()
    broken = with_code(digits, isa.Nop(), isa.ReadHost(host=1 << 30), isa.Halt())
    assert Model(system, broken).run(X[:1]) == "TPU_FAULT"
    assert (system.device.cause, system.device.index) == (tpugen.Cause.WINDOW_RANGE, 1)
    assert Model(system, with_code(digits, isa.CheckConfig(), isa.Halt())).run() == "TPU_WRONG_CORE"
    assert Model(system, digits).run(X[3:4])[0].argmax() == 3


def test_it_gives_up_on_a_slow_core_and_on_a_dead_one(digits):
    model = Model(system := opened(delay=1000), digits)
    assert model.run(X[:1]) == "TPU_TIMEOUT" and system.waits > 950
    system.device.timeout, system.shown[registers.COUNTERS["cycles"][0].offset] = 500, 501
    assert model.run(X[:1]) == "TPU_TIMEOUT" and system.waits == 1000
    assert system.written[registers.COMMAND.offset] == registers.Command.RESET
    system.shown, system.delay = {registers.BUSY.offset: 1}, 1
    assert model.run(X[:1]) == "TPU_BUSY"
    system.shown = {}
    assert model.run(X[5:6])[0].argmax() == 5


def test_every_status_has_a_name_of_its_own():
    names = [named(status) for status in range(17)]
    assert len(set(names)) == 17 and names[15:] == ["TPU_TIMEOUT", "no status"]
