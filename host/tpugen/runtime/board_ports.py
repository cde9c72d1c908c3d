"""Defines the devices that reach a real board: `serial:PORT` and `udp:ADDRESS`."""

import contextlib
import errno
import os
import socket
from collections.abc import Iterator
from ipaddress import IPv4Address

import serial

from tpugen.runtime.board_device import BoardDevice
from tpugen.spec import link
from tpugen.spec.config import Config
from tpugen.spec.errors import DeviceError, InputError


class SerialDevice(BoardDevice):
    """Reaches a board through a serial port, whose `address` is PORT or PORT@BAUD.

    The board has its own configuration, so `config` is ignored.
    """

    def __init__(self, config: Config | None, address: str = "") -> None:
        name, _, baud = address.partition("@")
        baud = baud or str(link.MAX_BAUD)
        if not (name and baud.isdecimal() and link.MIN_BAUD <= int(baud) <= link.MAX_BAUD):
            raise InputError(
                f"give serial:PORT, such as serial:/dev/ttyUSB0, or serial:PORT@BAUD with a rate "
                f"from {link.MIN_BAUD} to {link.MAX_BAUD}"
            )
        super().__init__(_SerialPort(name, int(baud)))


class _SerialPort:
    is_serial = True

    def __init__(self, name: str, baud: int) -> None:
        # A USB bridge's delay, then the frames in flight with every byte escaped.
        self.name, self.timeout = (
            name,
            0.25 + 2.5 * link.FRAMES_IN_FLIGHT * link.FRAME_BYTES * 10 / baud,
        )
        with self._reporting():
            self._serial = serial.Serial(
                name, baud, timeout=self.timeout, write_timeout=10 * self.timeout, exclusive=True
            )

    def send(self, data: bytes) -> None:
        with self._reporting():
            self._serial.write(data)

    def receive(self) -> bytes:
        with self._reporting():
            return self._serial.read(self._serial.in_waiting or 1)

    def close(self) -> None:
        self._serial.close()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            cause = _cause(error)
            raise DeviceError(f"cannot use the serial port {self.name}: {cause}") from None


def _cause(error: Exception) -> str:
    number = getattr(error, "errno", None)
    if isinstance(error, ValueError):
        return "it does not take that baud rate"
    if number == errno.EWOULDBLOCK:
        return "another program has it open"
    return os.strerror(number) if number else "it is unplugged, stalled or not a serial port"


class UdpDevice(BoardDevice):
    """Reaches a board over UDP. The board has its own configuration, so `config` is ignored.

    `address` is the board's IPv4 address, followed by :PORT if something forwards the packets.
    """

    def __init__(self, config: Config | None, address: str = "") -> None:
        host, _, port = address.partition(":")
        try:
            peer = str(IPv4Address(host)), range(1 << 16).index(int(port or link.UDP_PORT))
        except ValueError:
            raise InputError(
                "give udp:ADDRESS with the IPv4 address that `tpugen synth` printed, "
                "or udp:ADDRESS:PORT"
            ) from None
        super().__init__(_UdpPort(peer))


class _UdpPort:
    timeout, is_serial = 0.25, False

    def __init__(self, peer: tuple[str, int]) -> None:
        self.name = peer[0]
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.settimeout(self.timeout)
        with self._reporting():
            self._socket.connect(peer)

    def send(self, data: bytes) -> None:
        with self._reporting():
            self._socket.send(data)

    def receive(self) -> bytes:
        with self._reporting(), contextlib.suppress(TimeoutError):
            return self._socket.recv(4 * link.FRAME_BYTES)
        return b""

    def close(self) -> None:
        self._socket.close()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DeviceError(f"cannot reach {self.name}: {error.strerror or error}") from None
