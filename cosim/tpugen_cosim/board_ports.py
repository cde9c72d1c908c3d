"""Presents a simulated board's connectors as the driver's `Port`s.

The board's clocks run only during `receive`.
"""

import enum
import struct
from ipaddress import IPv4Address
from pathlib import Path

from tpugen.spec import link
from tpugen_cosim.child import Child
from tpugen_synth.boards import Board
from tpugen_synth.drams import DRAMS

HOST_DELAY_US = 100  # from a datagram's leaving the board to the arrival of the host's answer
_PATIENCE = 6000  # clocks, longer than storing a whole frame takes

_ETHERNET, _IP, _UDP = (struct.Struct(x) for x in ("!6s6sH", "!HHIBBH4s4s", "!HHHH"))
_ARP = struct.Struct("!6sH6s4s6s4s")  # the kinds of address, ask or tell, and the two parties
_IS_IP, _IS_ARP, _IS_UDP, _IP_OVER_ETHERNET = 0x800, 0x806, 17, bytes.fromhex("000108000604")
_ICMP, _IS_ICMP, _ECHO = struct.Struct("!HHI"), 1, 0x800
_ASKS, _TELLS, _LEAST_FRAME = 1, 2, 60
_HOST_MAC, _HOST_PORT = bytes.fromhex("020000000001"), 50_000


def _checksum(data: bytes) -> int:
    return -int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF


class _Command(enum.IntEnum):
    SERIAL, ETHERNET, LISTEN, CLOCKS, PRELOAD, INSPECT = range(6)


class SimulatedPort:
    """Talks to a simulated board through its UART."""

    name, timeout, is_serial = "the simulated board", 60.0, True

    def __init__(self, program: Path, board: Board, divisor: int, *arguments: str) -> None:
        dram = DRAMS[board.dram] if board.dram else None
        chip = (dram.mhz, dram.port_bytes, dram.used_bytes, dram.row_words) if dram else (0,) * 4
        self._child = Child(program, divisor, board.clock_mhz, *chip, *arguments)
        self._divisor = divisor

    @property
    def clocks(self) -> int:
        """Returns the core's clock cycles since power-up."""
        return self._child.ask(_Command.CLOCKS, 0, 0)

    def send(self, data: bytes) -> None:
        self._child.ask(_Command.SERIAL, len(data), 0, data=data)

    def receive(self) -> bytes:
        patience = _PATIENCE + 10 * self._divisor
        return self._child.receive(self._child.ask(_Command.LISTEN, 0, patience))

    def preload(self, address: int, data: bytes) -> None:
        """Writes data straight into the model of the DRAM, which takes no simulated time."""
        self._child.ask(_Command.PRELOAD, len(data), address, data=data)

    def inspect(self, address: int, size: int) -> bytes:
        return self._child.receive(self._child.ask(_Command.INSPECT, size, address))

    def close(self) -> None:
        self._child.close()


class SimulatedNetwork(SimulatedPort):
    """Talks to a simulated board through its Ethernet port.

    It has only as much of ARP, IP, ICMP and UDP as a computer next to the board needs.
    """

    is_serial = False

    def __init__(self, program: Path, board: Board, divisor: int, *arguments: str) -> None:
        super().__init__(program, board, divisor, *arguments)
        address = IPv4Address(board.address)
        self._board_ip, self._host_ip = address.packed, IPv4Address(int(address) ^ 1).packed
        self._delay, self._board_mac = HOST_DELAY_US * board.clock_mhz, b"\xff" * 6
        self._announce(_ASKS)
        self._board_mac = _ETHERNET.unpack_from(super().receive())[1]

    def send(self, data: bytes) -> None:
        udp = _UDP.pack(_HOST_PORT, link.UDP_PORT, _UDP.size + len(data), 0)
        self._send_packet(_IS_UDP, udp + data)

    def receive(self) -> bytes:
        while udp := self._next_packet(_IS_UDP):
            _, port, length, _ = _UDP.unpack_from(udp)
            if port == _HOST_PORT:
                return udp[_UDP.size : length]
        return b""

    def ping(self, data: bytes) -> bytes:
        """Sends an echo request with that data, and returns the data of the reply."""
        request = _ICMP.pack(_ECHO, 0, 1) + data
        self._send_packet(_IS_ICMP, _ICMP.pack(_ECHO, _checksum(request), 1) + data)
        return self._next_packet(_IS_ICMP)[_ICMP.size :]

    def _send_packet(self, protocol: int, payload: bytes) -> None:
        def header(checksum: int) -> bytes:
            fields = 0x4500, _IP.size + len(payload), 0, 64, protocol, checksum
            return _IP.pack(*fields, self._host_ip, self._board_ip)

        self._transmit(_IS_IP, header(_checksum(header(0))) + payload)

    def _next_packet(self, protocol: int) -> bytes:
        """Returns the payload of the next such packet for the host, and answers ARP meanwhile."""
        while frame := super().receive():
            (to, _, kind), packet = _ETHERNET.unpack_from(frame), frame[_ETHERNET.size :]
            if kind == _IS_ARP and _ARP.unpack_from(packet)[1] == _ASKS:
                self._announce(_TELLS)
            elif kind == _IS_IP and not _checksum(packet[: _IP.size]):
                _, size, _, _, found, _, _, address = _IP.unpack_from(packet)
                if (to, address, found) == (_HOST_MAC, self._host_ip, protocol):
                    return packet[_IP.size : size]
        return b""

    def _announce(self, operation: int) -> None:
        parties = _HOST_MAC, self._host_ip, self._board_mac, self._board_ip
        self._transmit(_IS_ARP, _ARP.pack(_IP_OVER_ETHERNET, operation, *parties))

    def _transmit(self, kind: int, packet: bytes) -> None:
        frame = (_ETHERNET.pack(self._board_mac, _HOST_MAC, kind) + packet).ljust(
            _LEAST_FRAME, b"\0"
        )
        self._child.ask(_Command.ETHERNET, len(frame), self._delay, data=frame)
