"""The host's end of the UART link: frames, retries and resynchronisation."""

import random
import time
import zlib
from collections.abc import Iterator
from typing import Protocol

from tpugen.spec import link
from tpugen.spec.errors import DeviceError
from tpugen.spec.progress import counted

_ATTEMPTS = 10
_END, _ESCAPE = bytes([link.END]), bytes([link.ESCAPE])
_ESCAPES = (
    (_ESCAPE, _ESCAPE + bytes([link.ESCAPED_ESCAPE])),
    (_END, _ESCAPE + bytes([link.ESCAPED_END])),
)


class Port(Protocol):
    name: str
    timeout: float  # seconds within which a whole reply comes, if it comes

    def send(self, data: bytes) -> None: ...

    def receive(self) -> bytes:
        """What has arrived, or nothing after `timeout`."""

    def close(self) -> None: ...


def framed(payload: bytes) -> bytes:
    body = payload + zlib.crc32(payload).to_bytes(link.CRC_BYTES, "little")
    for plain, escaped in _ESCAPES:
        body = body.replace(plain, escaped)
    return _END + body + _END


def _payload(body: bytes) -> bytes:
    """Nothing, if it is damaged."""
    for plain, escaped in reversed(_ESCAPES):
        body = body.replace(escaped, plain)
    payload, crc = body[: -link.CRC_BYTES], body[-link.CRC_BYTES :]
    return payload if zlib.crc32(payload) == int.from_bytes(crc, "little") else b""


class Link:
    """Reads and writes a board's bytes. The first request must be a read."""

    def __init__(self, port: Port) -> None:
        self.port = port
        # At random, so that a reply meant for an earlier process is not taken for ours.
        self._sequence = random.SystemRandom().getrandbits(8 * link.SEQUENCE_BYTES)

    def read(self, address: int, size: int) -> bytes:
        starts = counted(range(0, size, link.DATA_BYTES), "Downloading")
        return b"".join(self._ask(address + n, min(link.DATA_BYTES, size - n)) for n in starts)

    def write(self, address: int, data: bytes) -> None:
        for start in counted(range(0, len(data), link.DATA_BYTES), "Uploading"):
            part = data[start : start + link.DATA_BYTES]
            self._ask(address + start, len(part), part)

    def _ask(self, address: int, length: int, data: bytes = b"") -> bytes:
        self._sequence = (self._sequence + 1) % (1 << 8 * link.SEQUENCE_BYTES)
        request = link.HEADER.pack(self._sequence, address, length, bool(data)) + data
        for _ in range(_ATTEMPTS):
            self.port.send(framed(request))
            for reply in self._replies():
                number, answer = reply[: link.SEQUENCE_BYTES], reply[link.SEQUENCE_BYTES :]
                if number == request[: link.SEQUENCE_BYTES] and len(answer) == length - len(data):
                    return answer
        raise DeviceError(
            f"no valid reply from {self.port.name} in {_ATTEMPTS} tries; check the cable, the baud "
            "rate, and that the board holds a tpugen bitstream"
        )

    def _replies(self) -> Iterator[bytes]:
        """Until the line falls silent, or noise has filled it for too long."""
        deadline, unfinished = time.monotonic() + self.port.timeout, b""
        while arrived := self.port.receive():
            *bodies, unfinished = (unfinished + arrived).split(_END)
            yield from map(_payload, bodies)
            if time.monotonic() > deadline:
                return
