"""The `serial:` and `udp:` devices, with a simulated board at the far end."""

import contextlib
import json
import os
import pty
import random
import re
import select
import socket
import threading
import time
import tty

import numpy as np
import pytest

import tpugen
from tests.common import DIGITS, SAMPLES, int8s
from tpugen.spec import link
from tpugen_cosim.board_sim import simulated_port
from tpugen_synth import BOARDS

pytestmark = pytest.mark.system
BOARD = BOARDS["tang-nano-20k"]
FRAMES = re.compile(rb"\xc0?[^\xc0]+\xc0?|\xc0")
A, B = int8s((5, 40)), int8s((40, 30), seed=1)


class Cable:
    """Bytes pass through `outward` to the board, and through `homeward` from it."""

    def __init__(self):
        self.outward = self.homeward = bytes
        self._far, self._near = pty.openpty()
        tty.setraw(self._near)
        self.device = f"serial:{os.ttyname(self._near)}"
        self._board, self._plugged = simulated_port(BOARD, BOARD.config), True
        self._thread = threading.Thread(target=self._relay)
        self._thread.start()

    def _relay(self):
        reply = b""
        while self._plugged:
            if asked := select.select([self._far], [], [], 0 if reply else 0.01)[0]:
                for frame in FRAMES.findall(os.read(self._far, 1 << 16)):
                    self._board.send(self.outward(frame))
            reply = self._board.receive() if asked or reply else b""
            os.write(self._far, self.homeward(reply))
        os.close(self._far)

    def pull_out(self):
        self._plugged = False
        self._thread.join()

    def close(self):
        self.pull_out()
        self._board.close()
        os.close(self._near)


@pytest.fixture
def cable():
    with contextlib.closing(Cable()) as cable:
        yield cable


DAMAGE = {
    "dropped": lambda data, at, _: data[:at] + data[at + 1 :],
    "corrupted": lambda data, at, pick: (
        data[:at] + bytes([data[at] ^ 1 << pick.randrange(8)]) + data[at + 1 :]
    ),
    "stray": lambda data, at, pick: (
        data[:at] + bytes([pick.choice([link.END, link.ESCAPE, 0, 255])]) + data[at:]
    ),
    "cut short": lambda data, at, _: data[:at],
    "lost": lambda *_: b"",
    "doubled": lambda data, *_: data * 2,
}


class Noise:
    """Damages every `period`th frame, at a random place."""

    def __init__(self, kind, period):
        self.damage, self.period = DAMAGE[kind], period
        self.random, self.frames = random.Random(kind), 0

    def __call__(self, data):
        self.frames += bool(data)
        if data and self.frames % self.period == 0:
            return self.damage(data, self.random.randrange(len(data)), self.random)
        return data


def test_run_needs_no_hardware_flags(cable, cli):
    flags = ("--input", SAMPLES, "--output", "y.npy", "--check", "--json")
    status, out, _ = cli("run", DIGITS, "--device", cable.device, *flags)
    assert status == 0 and json.loads(out)["config"]["cols"] == 2
    assert np.load("y.npy").argmax(axis=1).tolist() == list(range(10))


@pytest.mark.parametrize("direction", ["outward", "homeward"])
@pytest.mark.parametrize("kind", DAMAGE)
def test_a_noisy_line_gives_the_right_result(kind, direction, cable):
    noise = Noise(kind, period=4)
    setattr(cable, direction, noise)
    with tpugen.open(cable.device) as tpu:
        np.testing.assert_array_equal(tpu.matmul(A, B), A.astype(int) @ B)
    assert noise.frames >= 20


@pytest.mark.parametrize(
    "homeward",
    [lambda _: b"", lambda _: os.urandom(64), lambda data: data[::-1]],
    ids=["silence", "endless noise", "every reply damaged"],
)
def test_a_useless_line_is_a_clear_error_and_the_board_survives(homeward, cable):
    with tpugen.open(cable.device) as tpu:
        cable.homeward, start = homeward, time.monotonic()
        with pytest.raises(tpugen.DeviceError, match=r"no valid reply .* check the cable"):
            tpu.matmul(A, B)
        assert time.monotonic() - start < 20
        cable.homeward = bytes
        np.testing.assert_array_equal(tpu.matmul(A, B), A.astype(int) @ B)


def test_a_late_reply_is_not_taken_for_a_newer_one(cable):
    replies = [b""]

    def with_the_one_before(data):
        if data:
            replies.append(data)
        return data and replies[-2] + data

    cable.homeward = with_the_one_before
    tall = int8s((100, 40))  # so that replies of one length follow each other
    with tpugen.open(cable.device) as tpu:
        np.testing.assert_array_equal(tpu.matmul(tall, B[:, :4]), tall.astype(int) @ B[:, :4])


def test_a_cable_that_is_pulled_out(cable):
    with tpugen.open(cable.device) as tpu:
        cable.pull_out()
        with pytest.raises(tpugen.DeviceError, match="cannot use the serial port"):
            tpu.matmul(A, B)


def test_a_port_serves_one_process_at_a_time(cable):
    with tpugen.open(cable.device), pytest.raises(tpugen.DeviceError, match="another program"):
        tpugen.open(cable.device)


def test_a_run_that_lost_its_line_leaves_nothing_to_the_next(cable):
    with tpugen.open(cable.device) as tpu:
        program, x = tpugen.compile(DIGITS, tpu.config), np.load(SAMPLES)
        tpu.run(program, x[:1])
        cable.outward = lambda _: b""
        with pytest.raises(tpugen.DeviceError, match="no valid reply"):
            tpu.run(program, x[1:2])
        cable.outward = bytes
        assert tpu.run(program, x[2:3]).outputs.argmax() == 2


@pytest.fixture
def forwarded():
    """The address of a socket here, whose datagrams go to a simulated board's UART.

    Every seventh is lost, and every fifth comes twice.
    """
    board, stop = simulated_port(BOARD, BOARD.config), threading.Event()
    with socket.socket(type=socket.SOCK_DGRAM) as near, contextlib.closing(board):
        near.bind(("127.0.0.1", 0))

        def relay():
            count, reply = 0, b""
            while not stop.is_set():
                if asked := select.select([near], [], [], 0 if reply else 0.01)[0]:
                    (request, peer), count = near.recvfrom(2048), count + 1
                    board.send(request * (0 if count % 7 == 0 else 1 + (count % 5 == 0)))
                if reply := board.receive() if asked or reply else b"":
                    near.sendto(reply, peer)

        (thread := threading.Thread(target=relay)).start()
        yield "udp:{}:{}".format(*near.getsockname())
        stop.set()
        thread.join()


def test_datagrams_that_are_lost_or_doubled_give_the_right_result(forwarded):
    with tpugen.open(forwarded) as tpu:
        np.testing.assert_array_equal(tpu.matmul(A, B), A.astype(int) @ B)


def test_a_program_that_has_lost_the_board_to_another_is_told(forwarded):
    with tpugen.open(forwarded) as first, tpugen.open(forwarded) as second:
        with pytest.raises(tpugen.DeviceError, match="taken by another program"):
            first.matmul(A, B)
        np.testing.assert_array_equal(second.matmul(A, B), A.astype(int) @ B)


@pytest.mark.parametrize("address", ["", "board", "127.0.0.1:x", "127.0.0.1:70000"])
def test_a_bad_address_is_refused(address, cli):
    status, _, err = cli("selftest", "--device", f"udp:{address}")
    assert status == 2 and "give udp:ADDRESS" in err


def test_a_missing_port(cli):
    status, _, err = cli("run", DIGITS, "--input", SAMPLES, "--device", "serial:absent")
    assert status == 1 and "cannot use the serial port absent" in err
