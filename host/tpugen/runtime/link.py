"""Implements the host's end of a board's link: it keeps several frames in flight, and retries."""

import random
import time
import zlib
from dataclasses import dataclass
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
    is_serial: bool  # or else it sends datagrams

    def send(self, data: bytes) -> None: ...

    def receive(self) -> bytes:
        """Returns the bytes that have arrived, or no bytes if none come within `timeout`."""

    def close(self) -> None: ...


def framed(payload: bytes) -> bytes:
    body = payload + zlib.crc32(payload).to_bytes(link.CRC_BYTES, "little")
    for plain, escaped in _ESCAPES:
        body = body.replace(plain, escaped)
    return _END + body + _END


def _payload(body: bytes) -> bytes:
    """Returns the payload in a frame's body, or no bytes if the frame is damaged."""
    for plain, escaped in reversed(_ESCAPES):
        body = body.replace(escaped, plain)
    payload, crc = body[: -link.CRC_BYTES], body[-link.CRC_BYTES :]
    return payload if zlib.crc32(payload) == int.from_bytes(crc, "little") else b""


@dataclass(eq=False)
class _Request:
    sequence: int
    address: int
    length: int
    data: bytes = b""  # to write
    answer: bytes = b""
    is_sent: bool = False


class Link:
    """Reads and writes a board's bytes, in the order asked. The first request must be a read.

    A write returns before its reply has come. The link keeps the write until then, even through an
    error.
    """

    def __init__(self, port: Port) -> None:
        self.port = port
        # At random, so that a reply meant for an earlier process is not taken for ours.
        self._tag = random.SystemRandom().randrange(link.SEQUENCES)
        self._done: int | None = None  # the board's count of writes, as last heard
        self._writes: list[_Request] = []
        self._reads: list[_Request] = []  # which are later than all of those
        self._unfinished = b""

    def read(self, address: int, size: int) -> bytes:
        asked = []
        try:
            for start in counted(range(0, size, link.DATA_BYTES), "Downloading"):
                self._tag = (self._tag + 1) % link.SEQUENCES
                asked += [_Request(self._tag, address + start, min(link.DATA_BYTES, size - start))]
                self._post(asked[-1], self._reads)
            self._wait_until(0)
        finally:
            self._reads.clear()
        return b"".join(request.answer for request in asked)

    def write(self, address: int, data: bytes) -> None:
        assert self._done is not None
        for start in counted(range(0, len(data), link.DATA_BYTES), "Uploading"):
            part = data[start : start + link.DATA_BYTES]
            sequence = (self._done + len(self._writes)) % link.SEQUENCES
            self._post(_Request(sequence, address + start, len(part), part), self._writes)

    def _post(self, request: _Request, queue: list[_Request]) -> None:
        self._wait_until(link.FRAMES_IN_FLIGHT - 1)
        queue.append(request)
        self._send(self._unanswered)

    @property
    def _unanswered(self) -> list[_Request]:
        return self._writes + self._reads

    def _send(self, requests: list[_Request]) -> None:
        for request in (request for request in requests if not request.is_sent):
            fields = request.sequence, request.address, request.length, bool(request.data)
            frame = framed(link.HEADER.pack(*fields) + request.data)
            padding = 0 if self.port.is_serial else -len(frame) % link.DATAGRAM_WORD_BYTES
            self.port.send(frame + _END * padding)
            request.is_sent = True

    def _wait_until(self, most: int) -> None:
        """Waits until at most that many requests are unanswered, and resends after each silence.

        The oldest request is resent alone, so that regular noise cannot keep stopping it.
        """
        silences = 0
        while len(self._unanswered) > most:
            if self._hears_an_answer():
                silences = 0
                self._send(self._unanswered)
                continue
            for request in self._unanswered:
                request.is_sent = False
            if (silences := silences + 1) == _ATTEMPTS:
                raise DeviceError(
                    f"no valid reply from {self.port.name} in {_ATTEMPTS} tries; check the cable, "
                    f"the {'baud rate' if self.port.is_serial else 'address'}, and that the board "
                    "holds a bitstream from this version of tpugen"
                )
            self._send(self._unanswered[:1])

    def _hears_an_answer(self) -> bool:
        """Returns whether a request is answered before the line falls silent.

        It also gives up once noise has filled the line for too long.
        """
        deadline, before = time.monotonic() + self.port.timeout, len(self._unanswered)
        while arrived := self.port.receive():
            *bodies, self._unfinished = (self._unfinished + arrived).split(_END)
            for reply in map(_payload, bodies):
                if len(reply) >= link.REPLY.size:
                    self._take(reply)
            if len(self._unanswered) < before or time.monotonic() > deadline:
                break
        return len(self._unanswered) < before

    def _take(self, reply: bytes) -> None:
        (sequence, done), data = link.REPLY.unpack_from(reply), reply[link.REPLY.size :]
        asked = [
            read for read in self._reads if (read.sequence, read.length) == (sequence, len(data))
        ]
        if self._done is None and not asked:
            return
        newly = 0 if self._done is None else (done - self._done) % link.SEQUENCES
        if newly >= link.SEQUENCES - link.FRAMES_IN_FLIGHT:
            return  # it is an old reply
        if newly > len(self._writes):
            raise DeviceError(
                f"{self.port.name} has been restarted, or taken by another program; open it again"
            )
        self._done = done
        del self._writes[:newly]
        if asked and not self._writes:  # or else it overtook a write that was lost
            asked[0].answer = data
            self._reads.remove(asked[0])
