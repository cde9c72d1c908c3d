import numpy as np
import pytest

import tpugen
from tests.common import DIGITS, SAMPLES, int8s, large, run_model
from tests.networks import Network
from tpugen.runtime.device import Memory
from tpugen.runtime.link import framed
from tpugen.spec import link, registers
from tpugen_synth import BOARDS

SMALL = BOARDS["ulx3s-25f"]


@pytest.fixture
def tpu():
    with tpugen.open("board-sim", board=SMALL) as tpu:
        yield tpu


@pytest.mark.parametrize(
    ("board", "name"),
    [
        ("ulx3s-25f", "kws"),
        *(large("ulx3s-85f", name) for name in ("kws", "vww", "resnet8", "anomaly")),
    ],
)
def test_a_model_is_exact_on_a_board(board, name, models, cli):
    report = run_model(models / name, cli, "--device", "board-sim", "--board", board, samples=2)
    assert report["config"]["rows"] == BOARDS[board].config.rows


def test_a_model_that_is_too_large_is_refused_with_both_sizes(cli, tmp_path):
    network = Network(0, (1, 300))
    network.dense(300)
    np.save("x.npy", network.sample())
    flags = ("--input", "x.npy", "--output", "y.npy", "--device", "board-sim")
    status, _, err = cli("run", network.save(tmp_path), *flags, "--board", SMALL.name)
    assert status == 2 and not (tmp_path / "y.npy").exists()
    needed = int(err.partition("needs ")[2].split()[0].replace(",", ""))
    assert 300 * 300 < needed < 100_000 and "65,536 are available" in err


def test_weights_are_uploaded_once(tpu):
    program, x = tpugen.compile(DIGITS, tpu.config), np.load(SAMPLES)
    clocks = [tpu.device.port.clocks]
    for digit in range(3):
        assert tpu.run(program, x[digit : digit + 1]).outputs.argmax() == digit
        clocks.append(tpu.device.port.clocks)
    first, *later = np.diff(clocks)
    upload = len(program.binaries[0].weights) * 10 * link.MIN_DIVISOR
    assert first > max(later) + upload


@pytest.mark.large
def test_the_real_divisor_and_rows_of_weights_that_are_no_power_of_two():
    a, b = int8s((7, 33)), int8s((33, 19), seed=1)
    config = tpugen.Config.preset("small", rows=2, cols=3)
    with tpugen.open("board-sim", config, board=SMALL, real_baud=True) as tpu:
        assert tpu.device.shell["divisor"] == 60_000_000 // 3_000_000
        np.testing.assert_array_equal(tpu.matmul(a, b), a.astype(int) @ b)
        tpu.device.write_memory(Memory.WEIGHTS, 6, b"abcdef")
        assert tpu.device.read_memory(Memory.WEIGHTS, 9, 3) == b"def"


def test_every_byte_value_reaches_both_ends_of_the_ram(tpu):
    data = bytes(range(256)) * 2 + bytes([link.END, link.ESCAPE] * 500)
    places = (1, SMALL.ram_bytes - len(data))
    for address in places:
        tpu.device.link.write(address, data)
    assert [tpu.device.link.read(address, len(data)) for address in places] == [data] * 2


def write_request(sequence, address, data, length=None):
    return link.HEADER.pack(sequence, address, len(data) if length is None else length, 1) + data


@pytest.mark.parametrize(
    "frame",
    [
        framed(write_request(7, 0, b"bad!")).replace(b"bad", b"bed"),
        framed(write_request(7, 0, b"bad!", length=3)),
        framed(write_request(7, 0, b"", length=0)),
        framed(write_request(7, 0, b"bad!" * 200)),
    ],
    ids=["wrong CRC", "wrong length", "empty", "too long"],
)
def test_a_bad_frame_changes_nothing_and_gets_no_reply(frame, tpu):
    tpu.device.link.write(0, b"good")
    tpu.device.port.send(frame)
    assert tpu.device.port.receive() == b""
    assert tpu.device.link.read(0, 4) == b"good"


def test_a_repeated_write_is_acknowledged_but_not_done_again(tpu):
    for sequence, data in ((6, b"none"), (7, b"once"), (7, b"more")):
        tpu.device.port.send(framed(write_request(sequence, 0, data)))
        assert tpu.device.port.receive() == framed(bytes([sequence, 0]))
    assert tpu.device.link.read(0, 4) == b"once"


@pytest.mark.parametrize("register", [registers.WINDOW_LOW, registers.WINDOW_HIGH])
def test_an_address_beyond_the_ram_is_a_bus_error(register, tpu):
    program, x = tpugen.compile(DIGITS, tpu.config), np.load(SAMPLES)[4:5]
    tpu.run(program, x)
    tpu.device.write_register(register.offset, SMALL.ram_bytes)
    with pytest.raises(tpugen.DeviceFault, match="BUS_ERROR"):
        tpu.run(program, x)
    assert tpu.run(tpugen.compile(DIGITS, tpu.config), x).outputs.argmax() == 4
