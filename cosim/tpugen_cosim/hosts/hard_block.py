"""Stands in for a vendor's PCIe hard block.

It serves configuration space itself, and passes all other TLPs to the RTL.
"""

from collections import Counter, deque
from collections.abc import Callable
from typing import Any

import cocotb
from cocotb.queue import Queue
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.pcie.core import Device, Endpoint
from cocotbext.pcie.core.caps import MsiCapability
from cocotbext.pcie.core.tlp import Tlp, TlpType

from tpugen_cosim.hosts.bus_host import RESET_CYCLES, start_clock
from tpugen_cosim.hosts.completions import Completions
from tpugen_cosim.hosts.memory import Timing
from tpugen_cosim.hosts.tlp_rules import Header, Settings, TlpRules

BAR_BYTES = 4096
ROOT_ID = 0
_CONFIGURATION = (TlpType.CFG_READ_0, TlpType.CFG_WRITE_0)


class HardBlock(Device):
    """Models a plain hard block, whose channels are `rx` and `tx`.

    `counts` leaves out the beats of register accesses.
    """

    _inward_pins = tuple(f"s_axis_rx_t{pin}" for pin in ("valid", "ready", "data", "keep", "last"))
    _outward_pins = tuple(f"m_axis_tx_t{pin}" for pin in ("valid", "ready", "data", "keep", "last"))

    def __init__(self, dut: Any, timing: Callable[[], Timing], counts: Counter[str]) -> None:
        self.function, self.msi = Endpoint(), MsiCapability()
        self.function.vendor_id, self.function.device_id = 0x1234, 0x7470
        self.function.pcie_cap.max_payload_size_supported = 2
        self.msi.msi_64bit_address_capable = 1
        self.function.register_capability(self.msi)
        self.function.configure_bar(0, BAR_BYTES)
        super().__init__(self.function)
        self.dut, self._timing, self._counts, self.now = dut, timing, counts, 0
        self._rx, self._tx = (
            [getattr(dut, pin) for pin in x] for x in (self._inward_pins, self._outward_pins)
        )
        self.completions, self._in_reset = Completions(), True
        self.on_sent: Callable[[Header, bytes], object] = lambda header, tlp: None
        self._upstream: Queue[Tlp] = Queue()
        self._clear()
        self._show_settings()
        start_clock(dut.clk)
        cocotb.start_soon(self._run())
        cocotb.start_soon(self._forward())

    @staticmethod
    def on_pins(beat: bytes) -> bytes:
        """Puts eight bytes of a TLP into the order of the data pins, or back again."""
        return beat

    def is_waiting(self, channel: str) -> bool:
        return channel == "rx" or bool(self._tx[0].value)

    def inject(self, tlp: Tlp | bytes) -> None:
        """Queues a TLP for the RTL, in order with the host's requests."""
        self._requests.append(tlp if isinstance(tlp, bytes) else bytes(tlp.pack()))

    async def reset(self) -> None:
        """Resets the RTL and, like a function-level reset, drops the answers to earlier reads."""
        self.dut.rst.value = self._in_reset = True
        await ClockCycles(self.dut.clk, RESET_CYCLES)
        self._clear()
        await ClockCycles(self.dut.clk, 1)
        self.dut.rst.value = self._in_reset = False

    async def upstream_recv(self, tlp: Tlp) -> None:
        if tlp.fmt_type in _CONFIGURATION or not self.function.match_tlp(tlp):
            await super().upstream_recv(tlp)
            self._show_settings()
            return
        tlp.release_fc()
        if not tlp.is_completion():
            self.inject(tlp)
        elif read := self.rules.reads.get(tlp.tag):  # or else a reset has intervened
            self.completions.hold(read, tlp)

    def _clear(self) -> None:
        self.rules = TlpRules()
        self.completions.clear()
        self._requests: deque[bytes] = deque()
        self._inward, self._outward, self._offered = b"", b"", False
        self._is_completion = False
        self._refused: tuple[int, ...] | None = None
        self._rx[0].value = self._tx[1].value = 0

    def _takes_reads(self) -> bool:
        return bool(self.dut.rx_np_ok.value)

    def _show_settings(self) -> None:
        function, dut, limits = self.function, self.dut, self.function.pcie_cap
        dut.cfg_id.value = int(function.pcie_id)
        dut.cfg_bus_master_enable.value = function.bus_master_enable
        dut.cfg_max_payload.value = limits.max_payload_size
        dut.cfg_max_read_request.value = limits.max_read_request_size
        dut.cfg_msi_enable.value = self.msi.msi_enable
        dut.cfg_msi_address.value = self.msi.msi_message_address
        dut.cfg_msi_data.value = self.msi.msi_message_data

    def _shown_settings(self) -> tuple[int, ...]:
        dut = self.dut
        sizes = (128 << int(pin.value) for pin in (dut.cfg_max_payload, dut.cfg_max_read_request))
        return int(dut.cfg_id.value), int(dut.cfg_bus_master_enable.value), *sizes

    async def _forward(self) -> None:
        while True:
            await self.upstream_send(await self._upstream.get())

    async def _run(self) -> None:
        edge = RisingEdge(self.dut.clk)
        while True:
            await edge
            self.now += 1
            if not self._in_reset:
                self._step_inward()
                self._step_outward()

    def _step_inward(self) -> None:
        valid, ready, data, keep, last = self._rx
        if self._offered:
            if not ready.value:
                return
            self._inward = self._inward[8:]
            self._counts["rx"] += self._is_completion
        if not self._inward and (tlp := self._next_inward()):
            self._inward, self._is_completion = tlp, Header(tlp).is_completion
            self.rules.received(tlp)
        offers = bool(self._inward) and not self._timing().stalls("rx", self._counts["rx"])
        if offers:
            beat = self._inward[:8]
            data.value = int.from_bytes(self.on_pins(beat.ljust(8, b"\xa5")), "little")
            keep.value = (1 << len(beat)) - 1
            last.value = len(self._inward) <= 8
        if offers != self._offered:
            valid.value = self._offered = offers

    def _next_inward(self) -> bytes:
        """Returns the next TLP for the RTL, or no bytes if there is none.

        Only a request that needs a reply may be held back, and so be overtaken.
        """
        for tlp in self._requests:
            header = Header(tlp)
            if header.is_posted or header.is_completion or self._takes_reads():
                self._requests.remove(tlp)
                return tlp
        due = self.completions.next_due(self.now - self._timing().latency)
        return bytes(due.pack()) if due else b""

    def _step_outward(self) -> None:
        valid, ready, *pins = self._tx
        if valid.value:
            beat = tuple(int(pin.value) for pin in pins)
            assert self._refused in (None, beat), "tx changed a beat before its ready"
            self._refused = None if ready.value else beat
            if self._refused is None:
                self._take(*beat)
        else:
            assert not (self._outward or self._refused), "tx paused within a TLP"
        if not (self._outward or self._refused):  # what the RTL saw, if it begins a TLP now
            own_id, is_master, payload, request = self._shown_settings()
            self._settings = Settings(own_id, bool(is_master), payload, request)
        ready.value = not self._timing().stalls("tx", self._counts["tx"])

    def _take(self, data: int, keep: int, last: int) -> None:
        assert keep == 0xFF or (keep == 0x0F and last), f"tx has tkeep {keep:#x}"
        self._outward += self.on_pins(data.to_bytes(8, "little"))[: keep.bit_length()]
        header = Header(self._outward)
        self._counts["tx"] += not header.is_completion
        if last:
            tlp, self._outward = self._outward, b""
            self.rules.sent(tlp, self._settings)
            if not (header.is_completion or header.is_posted):
                self.completions.expect(header.tag, self.now)
            self.on_sent(header, tlp)
            if not header.is_completion or header.requester == ROOT_ID:
                self._upstream.put_nowait(Tlp.unpack(tlp))
