"""Provides the `pcie`, `axi` and `wishbone` devices: a shell under cocotb, in a child process."""

import multiprocessing
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from tpugen.runtime.device import Memory
from tpugen.spec.config import Config
from tpugen.spec.errors import DeviceError, TpugenError
from tpugen_cosim.bench_runner import server_command
from tpugen_cosim.hosts.memory import LATENCY


class _BusDevice:
    """Passes each call to a child process, where a class from `tpugen_cosim.hosts` runs it."""

    host: str

    def __init__(self, config: Config | None) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        self._log = Path(self._scratch.name) / "log"
        command, environment = server_command(self.host, config or Config(), self._log.parent)
        self._connection, theirs = multiprocessing.Pipe()
        with theirs, self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*command, f"+connection={theirs.fileno()}"],
                cwd=self._log.parent,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
            )

    def reset(self) -> None:
        self._ask("reset")

    def read_registers(self, offset: int, count: int) -> list[int]:
        return self._ask("read_registers", offset, count)

    def write_register(self, offset: int, value: int) -> None:
        self._ask("write_register", offset, value)

    def reserve(self, window_bytes: int, weight_bytes: int) -> int:
        return self._ask("reserve", window_bytes, weight_bytes)

    def read_memory(self, memory: Memory, offset: int, size: int) -> bytes:
        return self._ask("read_memory", memory, offset, size)

    def write_memory(self, memory: Memory, offset: int, data: bytes) -> None:
        self._ask("write_memory", memory, offset, data)

    def wait_for_interrupt(self) -> bool:
        return self._ask("wait_for_interrupt")

    def close(self) -> None:
        self._process.kill()  # it holds nothing that needs saving
        self._process.wait()
        self._connection.close()
        self._scratch.cleanup()

    def _ask(self, method: str, *arguments: object, **options: object) -> Any:
        if self._connection.closed:
            raise DeviceError("the device is closed")
        try:
            self._connection.send((method, arguments, options))
            answer = self._connection.recv()
        except KeyboardInterrupt:  # a late answer would be taken for the next request's
            self.close()
            raise
        except (EOFError, ConnectionError):
            self._process.wait()
            ending = "\n".join(self._log.read_text(errors="replace").splitlines()[-20:])
            self.close()
            raise DeviceError(f"the {self.host} simulation ended:\n{ending}") from None
        if isinstance(answer, TpugenError):
            raise answer
        return answer


class AxiDevice(_BusDevice):
    host = "axi"

    def set_timing(self, *, latency: int = LATENCY, stall_percent: int = 0, seed: int = 0) -> None:
        """Makes both memories slower, or stalls every channel at random."""
        self._ask("set_timing", latency=latency, stall_percent=stall_percent, seed=seed)


class WishboneDevice(AxiDevice):
    host = "wishbone"


class PcieDevice(_BusDevice):
    """Simulates the PCIe shell. `address` names an adapter, as in `pcie:ultrascale`."""

    def __init__(self, config: Config | None, *, address: str = "") -> None:
        self.host = f"pcie:{address}" if address else "pcie"
        super().__init__(config)

    def set_timing(
        self,
        *,
        latency: int = LATENCY,
        stall_percent: int = 0,
        seed: int = 0,
        reorder: bool = False,
    ) -> None:
        """Makes both memories slower, or stalls every channel at random.

        `reorder` splits completions at every 64 bytes, and shuffles those of different reads.
        """
        timing = {"latency": latency, "stall_percent": stall_percent, "seed": seed}
        self._ask("set_timing", **timing, reorder=reorder)

    def set_limits(self, *, max_payload: int = 256, max_read_request: int = 512) -> None:
        """Sets the largest payload and read request, each to 128, 256 or 512 bytes."""
        self._ask("set_limits", max_payload=max_payload, max_read_request=max_read_request)
