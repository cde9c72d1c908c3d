import json

import numpy as np
import pytest

import tpugen
from tests.common import DIGITS, SAMPLES, int8s, large, run_model
from tests.networks import Network
from tpugen.compiler.graph.builder import matmul_graph
from tpugen.compiler.graph.ir import Tensor
from tpugen.program import compile_graph
from tpugen.runtime.device import Memory
from tpugen.runtime.link import Link, framed
from tpugen.spec import link, registers
from tpugen_cosim import board_sim
from tpugen_cosim.board_sim import PRELOADED_BYTES
from tpugen_synth import BOARDS

SMALL, WITH_SDRAM, WITH_ETHERNET = (BOARDS[n] for n in ("tang-nano-20k", "ulx3s-25f", "ecpix5-85"))
pytestmark = pytest.mark.system
DIGIT = np.load(SAMPLES)


@pytest.fixture
def tpu(request):
    with tpugen.open("board-sim", board=getattr(request, "param", SMALL)) as tpu:
        yield tpu


on_each_ram = pytest.mark.parametrize(
    "tpu", [SMALL, WITH_SDRAM], ids=["on chip", "SDRAM"], indirect=True
)


def golden(program, x):
    with tpugen.open("golden", program.config) as device:
        return device.run(program, x).outputs


@pytest.mark.parametrize(
    ("board", "name"),
    [
        ("tang-nano-20k", "kws"),
        ("ulx3s-25f", "kws"),
        *(large("ulx3s-85f", name) for name in ("kws", "vww", "resnet8", "anomaly")),
        *(large(board, "kws") for board in ("ecpix5-85", "arty-a7-100")),
    ],
)
def test_a_model_is_exact_on_a_board(board, name, models, cli):
    report = run_model(models / name, cli, "--device", "board-sim", "--board", board, samples=2)
    assert report["config"]["cols"] == BOARDS[board].config.cols
    modelled = tpugen.estimate(models / name / "model.tflite", BOARDS[board].config).cycles
    assert modelled == pytest.approx(report["cycles"], rel=0.05)


def test_a_model_that_is_too_large_is_refused_with_both_sizes(cli, tmp_path):
    network = Network(0, (1, 300))
    network.dense(300)
    np.save("x.npy", network.sample())
    flags = ("--input", "x.npy", "--output", "y.npy", "--device", "board-sim")
    status, _, err = cli("run", network.save(tmp_path), *flags, "--board", SMALL.name)
    assert status == 2 and not (tmp_path / "y.npy").exists()
    needed = int(err.partition("needs ")[2].split()[0].replace(",", ""))
    assert 300 * 300 < needed < 100_000 and "49,152 are available" in err


def test_weights_are_uploaded_once(tpu):
    program = tpugen.compile(DIGITS, tpu.config)
    clocks = [tpu.device.port.clocks]
    for digit in range(3):
        assert tpu.run(program, DIGIT[digit : digit + 1]).outputs.argmax() == digit
        clocks.append(tpu.device.port.clocks)
    first, *later = np.diff(clocks)
    upload = len(program.binaries[0].weights) * 10 * link.MIN_DIVISOR
    assert first > max(later) + upload


@pytest.mark.large
def test_the_real_divisor_and_rows_of_weights_that_are_no_power_of_two():
    a, b = int8s((7, 33)), int8s((33, 19), seed=1)
    config = tpugen.Config.preset("small", rows=2, cols=3)
    with tpugen.open("board-sim", config, board=WITH_SDRAM, real_baud=True) as tpu:
        assert tpu.device.shell["divisor"] == WITH_SDRAM.clock_mhz // 3
        np.testing.assert_array_equal(tpu.matmul(a, b), a.astype(int) @ b)
        tpu.device.write_memory(Memory.WEIGHTS, 6, b"abcdef")
        assert tpu.device.read_memory(Memory.WEIGHTS, 9, 3) == b"def"


@on_each_ram
def test_every_byte_value_reaches_both_ends_of_the_ram(tpu):
    data = bytes(range(256)) * 2 + bytes([link.END, link.ESCAPE] * 500)
    places = (1, tpu.device.shell["ram_bytes"] - len(data))
    for address in places:
        tpu.device.link.write(address, data)
    assert [tpu.device.link.read(address, len(data)) for address in places] == [data] * 2


@pytest.mark.parametrize("tpu", [WITH_SDRAM, large(WITH_ETHERNET)], indirect=True)
def test_preloading_puts_each_byte_where_the_controller_finds_it(tpu):
    data, start = np.random.default_rng(0).bytes(PRELOADED_BYTES), 1_234_567
    clocks = tpu.device.port.clocks
    tpu.device.write_memory(Memory.HOST, start, data)
    assert tpu.device.port.clocks - clocks < len(data)
    for place in range(0, len(data), 1000):
        assert tpu.device.link.read(start + place, 9) == data[place : place + 9]
    tpu.device.link.write(start + 5, b"by the link")
    assert tpu.device.read_memory(Memory.HOST, start, len(data))[:16] == data[:5] + b"by the link"


@pytest.mark.large
def test_a_controller_that_breaks_the_chips_timing_ends_the_simulation(
    monkeypatch, tmp_path, capfd
):
    """Its clock is said to be slower, so the model sees every wait as too short."""
    top, litex = board_sim.board_verilog(WITH_SDRAM, WITH_SDRAM.config, link.MIN_DIVISOR)
    hasty = tmp_path / litex.name
    hasty.write_text(litex.read_text().replace("* 14'd10000", "* 14'd1000"))
    assert hasty.read_text() != litex.read_text()
    monkeypatch.setattr(board_sim, "board_verilog", lambda *_: [top, hasty])
    with pytest.raises(tpugen.DeviceError, match="the simulator ended"):
        tpugen.open("board-sim", board=WITH_SDRAM).matmul(int8s((4, 4)), int8s((4, 4)))
    assert "violation" in capfd.readouterr().err


def exchange(tpu, frame):
    tpu.device.port.send(frame)
    return tpu.device.port.receive()


def writes_done(tpu):
    tpu.device.link.read(0, 1)
    reply = exchange(tpu, framed(link.HEADER.pack(0, 0, 1, 0)))
    return link.REPLY.unpack_from(reply, 1)[1]


def write_request(sequence, data, length=None):
    return link.HEADER.pack(sequence, 0, len(data) if length is None else length, 1) + data


BAD_FRAMES = {
    "wrong CRC": lambda due: framed(write_request(due, b"bad!")).replace(b"bad", b"bed"),
    "wrong length": lambda due: framed(write_request(due, b"bad!", length=3)),
    "empty": lambda due: framed(write_request(due, b"", length=0)),
    "too long": lambda due: framed(write_request(due, b"bad!" * 200)),
    "too long a read": lambda due: framed(link.HEADER.pack(due, 0, link.DATA_BYTES + 1, 0)),
}


@pytest.mark.parametrize("kind", BAD_FRAMES)
def test_a_bad_frame_changes_nothing_and_gets_no_reply(kind, tpu):
    tpu.device.link.write(0, b"good")
    assert exchange(tpu, BAD_FRAMES[kind](writes_done(tpu))) == b""
    assert tpu.device.link.read(0, 4) == b"good"


def test_a_write_is_done_only_in_its_turn(tpu):
    due = writes_done(tpu)
    for sequence, data, done in ((due + 1, b"soon", 0), (due, b"once", 1), (due, b"more", 1)):
        reply = exchange(tpu, framed(write_request(sequence, data)))
        assert reply == framed(link.REPLY.pack(sequence, due + done))
    assert b"once" in exchange(tpu, framed(link.HEADER.pack(0, 0, 4, 0)))


@on_each_ram
@pytest.mark.parametrize("register", [registers.WINDOW_LOW, registers.WINDOW_HIGH])
def test_an_address_beyond_the_ram_is_a_bus_error(register, tpu):
    program, x = tpugen.compile(DIGITS, tpu.config), DIGIT[4:5]
    tpu.run(program, x)
    tpu.device.write_register(register.offset, tpu.device.shell["ram_bytes"])
    with pytest.raises(tpugen.DeviceFault, match="BUS_ERROR"):
        tpu.run(program, x)
    assert tpu.run(tpugen.compile(DIGITS, tpu.config), x).outputs.argmax() == 4


def clocks_a_sample(tpu, program, x):
    """In a long stream: those of `x` twice, less those of it once."""
    tpu.run(program, x[:1])
    clocks = [tpu.device.port.clocks]
    for samples in (x, np.concatenate([x, x])):
        np.testing.assert_array_equal(tpu.run(program, samples).outputs, golden(program, samples))
        clocks.append(tpu.device.port.clocks)
    return np.diff(clocks, 2)[0] / len(x)


@on_each_ram
def test_inputs_cross_the_uart_while_the_core_runs(tpu, tmp_path):
    network = Network(0, (1, 12, 12, 3))
    for _ in range(2):
        network.conv(24, window=(3, 3), stride=(1, 1))
    network.max_pool(window=(8, 8), stride=(8, 8))
    program = tpugen.compile(network.save(tmp_path), tpu.config)
    x = np.concatenate([network.sample() for _ in range(3)])
    each, core, line = clocks_a_sample(tpu, program, x), tpu.counters.cycles, x[0].size * 40
    assert core > line and each - core < 0.2 * line


@pytest.mark.parametrize("count", [2, 3])
def test_a_fault_among_many_samples_is_raised_and_spoils_no_later_run(count, tpu):
    program = tpugen.compile(DIGITS, tpu.config)
    tpu.run(program, DIGIT[:1])
    tpu.device.write_register(registers.WEIGHT_ROWS.offset, 1)
    with pytest.raises(tpugen.DeviceFault, match="WEIGHT_RANGE"):
        tpu.run(program, DIGIT[:count])
    assert tpu.run(program, DIGIT[3:7]).outputs.argmax(axis=1).tolist() == [3, 4, 5, 6]
    assert tpu.run(program, DIGIT[8:9]).outputs.argmax() == 8


def test_samples_take_turns_if_the_ram_has_no_room_for_two(tpu):
    a, b = int8s((2, 700, 40)), int8s((40, 2), seed=1)
    graph = matmul_graph(700, Tensor("b", b.shape, "int8", data=b))
    result = tpu.run(compile_graph(graph, tpu.config), a)
    assert tpu.device.second_window is None
    np.testing.assert_array_equal(result.outputs.reshape(2, 700, 2), a.astype(int) @ b)


@pytest.mark.large
def test_over_ethernet_kws_nearly_keeps_up_with_the_core(models):
    with tpugen.open("board-sim", board=WITH_ETHERNET, ethernet=True) as tpu:
        program = tpugen.compile(models / "kws/model.tflite", tpu.config)
        each = clocks_a_sample(tpu, program, int8s((4, 49, 10, 1)))
        assert 0.8 < tpu.counters.cycles / each < 1.01


def test_only_a_board_with_ethernet_is_reached_by_it():
    with pytest.raises(tpugen.InputError, match="tang-nano-20k has no Ethernet port"):
        tpugen.open("board-sim", board=SMALL, ethernet=True)


@pytest.mark.parametrize("board", [SMALL.name, WITH_SDRAM.name])
def test_the_self_test_passes(board, cli):
    status, out, _ = cli("selftest", "--device", "board-sim", "--board", board, "--json")
    steps = json.loads(out)
    assert status == 0 and list(steps) == ["link", "RAM", "array", "network"]
    assert all(step["passed"] for step in steps.values())


def test_the_self_test_finds_a_stuck_address_line(cli, monkeypatch):
    post = Link._post

    def stuck(self, request, queue):
        request.address &= ~(1 << 14)
        post(self, request, queue)

    monkeypatch.setattr(Link, "_post", stuck)
    status, out, _ = cli("selftest", "--device", "board-sim", "--board", SMALL.name)
    assert status == 1 and "FAILED: byte 0x0 reads" in out and "array" not in out
