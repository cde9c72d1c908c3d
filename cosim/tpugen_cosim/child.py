"""Runs a simulator in a child process, and exchanges requests and answers with it over pipes."""

import contextlib
import struct
import subprocess
from pathlib import Path

from tpugen.spec.errors import DeviceError


class Child:
    def __init__(self, program: Path, *arguments: object) -> None:
        command = [str(word) for word in (program, *arguments)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(self, *words: int, data: bytes = b"") -> int:
        """Sends 64-bit words and then data, and returns the word that starts the answer."""
        self.send(*words, data=data)
        return self.word()

    def send(self, *words: int, data: bytes = b"") -> None:
        if self._process.stdin is None or self._process.stdin.closed:
            raise DeviceError("the device is closed")
        with contextlib.suppress(BrokenPipeError):  # `receive` reports the missing answer
            self._process.stdin.write(struct.pack(f"={len(words)}Q", *words) + data)
            self._process.stdin.flush()

    def word(self) -> int:
        return struct.unpack("=Q", self.receive(8))[0]

    def receive(self, size: int) -> bytes:
        try:
            data = self._process.stdout.read(size) if self._process.stdout else b""
        except KeyboardInterrupt:  # a late answer would be taken for the next request's
            self.kill()
            raise
        if len(data) < size:
            raise DeviceError(f"the simulator ended with status {self._process.wait()}")
        return data

    def kill(self) -> None:
        """Kills the child. Any other thread that is waiting for an answer gets an error."""
        self._process.kill()
        self._process.wait()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with contextlib.suppress(BrokenPipeError):
                pipe.close()

    def close(self) -> None:
        if self._process.stdout and not self._process.stdout.closed:
            self._process.communicate()
